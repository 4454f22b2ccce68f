"""Commands that work a rig, or read what one recorded."""
