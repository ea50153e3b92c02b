/* The one list of row types. It needs no library, so every layer may include it.
 *
 * Code that differs by type is a switch without a default, and the build makes a missing case an
 * error. nvcc does not check the switches of device code, so there a static_assert on
 * ROW_TYPE_COUNT stands beside each choice. */
#ifndef HOTROW_KERNELS_ROW_TYPES_H
#define HOTROW_KERNELS_ROW_TYPES_H

#include "common/base/portable.h"

/* X(type, name, bits of an element, whether elements are codes under a scale, ...) */
#define ROW_TYPES(X, ...)                                                                          \
    X(ROW_FLOAT32, "float32", 32, false, __VA_ARGS__)                                              \
    X(ROW_FLOAT16, "float16", 16, false, __VA_ARGS__)                                              \
    X(ROW_BFLOAT16, "bfloat16", 16, false, __VA_ARGS__)                                            \
    X(ROW_INT8, "int8", 8, true, __VA_ARGS__)                                                      \
    X(ROW_INT4, "int4", 4, true, __VA_ARGS__)                                                      \
    X(ROW_FLOAT8, "float8", 8, true, __VA_ARGS__)

#define ROW_TYPE_ENUMERATOR(type, ...) type,
enum row_type {
    ROW_TYPES(ROW_TYPE_ENUMERATOR)
};

/* Not an enumerator, so that no switch needs a case for it. */
#define ROW_TYPE_PLUS_ONE(...) +1 /* NOLINT(bugprone-macro-parentheses) */
#define ROW_TYPE_COUNT (0 ROW_TYPES(ROW_TYPE_PLUS_ONE))

/* Runs `function` with the row type as a constant, so that each type gets loops of its own. It
 * compares, because a switch's jump table would add a third to the time of converting a row. */
#define ROW_TYPE_CALL_OR(listed, name, bits, quantised, type, function, ...)                       \
    (type) == (listed) ? function(listed, __VA_ARGS__):
#define WITH_ROW_TYPE(...) (ROW_TYPES(ROW_TYPE_CALL_OR, __VA_ARGS__) __builtin_unreachable())

#define ROW_TYPE_QUANTISED_OR(listed, name, bits, quantised, type)                                 \
    ((quantised) && (type) == (listed)) ||
PORTABLE_CONSTEXPR bool row_is_quantised(enum row_type type)
{
    return ROW_TYPES(ROW_TYPE_QUANTISED_OR, type) false;
}

/* Kernels call this at run time, so the commonest width costs no comparison of its own. */
#define ROW_TYPE_BITS_OR(listed, name, bits, quantised, type)                                      \
    (bits) != 16 && (type) == (listed) ? (bits):
PORTABLE_CONSTEXPR uint32_t row_element_bits(enum row_type type)
{
    return ROW_TYPES(ROW_TYPE_BITS_OR, type) 16;
}

#endif
