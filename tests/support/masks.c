#include "masks.h"

#include "suite.h"

#define FAR_OFF (INT64_C(1) << 40)

const named_mask masks[] = {
    {"full", {.causal = false}},
    {"an offset alone", {.q_offset = FAR_SET(-1000)}},

    {"causal", {.causal = true}},
    {"causal from the top left", {.causal = true, .q_offset = FAR_SET(0)}},
    {"causal, offset 1", {.causal = true, .q_offset = FAR_SET(1)}},
    {"causal, offset -1", {.causal = true, .q_offset = FAR_SET(-1)}},
    {"causal, offset 64", {.causal = true, .q_offset = FAR_SET(64)}},
    {"causal, offset -129", {.causal = true, .q_offset = FAR_SET(-129)}},
    {"causal, an offset without FAR_SET", {.causal = true, .q_offset = {.value = 37}}},
    {"causal, offset 2^32", {.causal = true, .q_offset = FAR_SET(INT64_C(1) << 32)}},
    {"causal, far ahead", {.causal = true, .q_offset = FAR_SET(FAR_OFF)}},
    {"causal, far behind", {.causal = true, .q_offset = FAR_SET(-FAR_OFF)}},

    {"left 0", {.window_left = FAR_SET(0)}},
    {"left 70", {.window_left = FAR_SET(70)}},
    {"right 0", {.window_right = FAR_SET(0)}},
    {"right 70", {.window_right = FAR_SET(70)}},
    {"the diagonal", {.window_left = FAR_SET(0), .window_right = FAR_SET(0)}},
    {"left 63, right 65", {.window_left = FAR_SET(63), .window_right = FAR_SET(65)}},
    {"left 150, right 3, offset -20", {.window_left = FAR_SET(150), .window_right = FAR_SET(3), .q_offset = {-20}}},
    {"causal, left 128", {.causal = true, .window_left = FAR_SET(128)}},
    {"causal overrides right", {.causal = true, .window_right = FAR_SET(50)}},
    {"left and right without end", {.window_left = FAR_SET(INT64_MAX), .window_right = FAR_SET(INT64_MAX)}},
    {"far ahead, left reaches back", {.q_offset = FAR_SET(FAR_OFF), .window_left = FAR_SET(FAR_OFF - 30)}},
    {"far behind, right reaches on", {.q_offset = FAR_SET(-FAR_OFF), .window_right = FAR_SET(FAR_OFF + 30)}},

    {"window 0", {.window = FAR_SET(0)}},
    {"window 1", {.window = FAR_SET(1)}},
    {"window 64", {.window = FAR_SET(64)}},
    {"window 129", {.window = FAR_SET(129)}},
    {"window without end", {.window = FAR_SET(INT64_MAX)}},
    {"window that slides off the keys", {.window = FAR_SET(50), .q_offset = FAR_SET(250)}},
    {"window and a narrower left", {.window = FAR_SET(100), .window_left = FAR_SET(40)}},
    {"window and a wider left", {.window = FAR_SET(40), .window_left = FAR_SET(100)}},

    {"complement 0", {.window = FAR_SET(0), .complement = true}},
    {"complement 1", {.window = FAR_SET(1), .complement = true}},
    {"complement 128", {.window = FAR_SET(128), .complement = true}},
    {"complement 70, offset 300", {.window = FAR_SET(70), .complement = true, .q_offset = FAR_SET(300)}},
    {"complement and left", {.window = FAR_SET(30), .complement = true, .window_left = FAR_SET(140)}},
    {"complement past left", {.window = FAR_SET(90), .complement = true, .window_left = FAR_SET(40)}},
    {"complement of everything", {.window = FAR_SET(INT64_MAX), .complement = true}},

    {"1 sink, window 1", {.window = FAR_SET(1), .sinks = 1}},
    {"4 sinks, window 60", {.window = FAR_SET(60), .sinks = 4}},
    {"64 sinks, window 64", {.window = FAR_SET(64), .sinks = 64}},
    {"130 sinks, window 20", {.window = FAR_SET(20), .sinks = 130}},
    {"sinks and window 0", {.window = FAR_SET(0), .sinks = 70}},
    {"more sinks than keys", {.window = FAR_SET(10), .sinks = FAR_OFF}},
    {"sinks, offset -40", {.window = FAR_SET(30), .sinks = 20, .q_offset = FAR_SET(-40)}},
    {"sinks from far ahead", {.window = FAR_SET(30), .sinks = 20, .q_offset = FAR_SET(FAR_OFF)}},
    {"sinks and left", {.window_left = FAR_SET(30), .sinks = 70}},
    {"sinks, left and right", {.window_left = FAR_SET(30), .window_right = FAR_SET(10), .sinks = 70}},
};

const int mask_count = COUNT(masks);
