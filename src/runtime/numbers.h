/* Integer arithmetic on sizes. */
#ifndef FAR_NUMBERS_H
#define FAR_NUMBERS_H

#include <stdint.h>

#define FAR_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Of a far_optional_int or far_optional_real. */
#define FAR_IS_SET(option) ((option).set || (option).value != 0)

static inline int64_t far_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t far_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t far_clamp(int64_t x, int64_t low, int64_t high) { return far_min(far_max(x, low), high); }
static inline int64_t far_divide_up(int64_t x, int64_t unit) { return (x + unit - 1) / unit; }
static inline int64_t far_round_up(int64_t x, int64_t unit) { return far_divide_up(x, unit) * unit; }

#endif
