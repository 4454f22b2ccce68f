// The thin layer between the portable core and an Arduino Mega 2560 or Uno.
#pragma once

namespace avr_layer {

// Starts the serial port and the watchdog. True if the last reset came while armed.
bool begin();
// Sleeps until the next interrupt, a millisecond at most.
void rest();

}  // namespace avr_layer
