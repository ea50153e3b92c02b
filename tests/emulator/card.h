/* What the two sides of the emulated GPU agree on. */
#ifndef HOTROW_TESTS_EMULATOR_CARD_H
#define HOTROW_TESTS_EMULATOR_CARD_H

#define EMULATED_UUID_BYTE 0xe0 /* each of them */

#endif
