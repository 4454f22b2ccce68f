"""What the commands share: flags, messages and safe outputs."""
