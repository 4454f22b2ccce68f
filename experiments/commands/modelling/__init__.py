"""Commands that need an arm's description and no rig."""
