"""From pixels to positions. A camera looks along its z, with x to the right and y down."""
