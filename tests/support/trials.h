/* Plays a scene once without faults, and then again with each of its OpenCL calls and allocations failing in turn.
 *
 *     FOR_EACH_FAULT(IN_ORDER) {
 *         while (FAILS(far_attend(trial.context, &p.call, trial.call)))
 *             ... what a failure must have left alone ...
 *         if (IS_NEW_RESULT(&p.out, &p.lse))
 *             judge(trial.context, &p, "attention");
 *     }
 *
 * Each trial has a context that has built nothing. What it defers is released at its end, and by then it must have
 * given back every OpenCL object and host block. */
#ifndef TESTS_TRIALS_H
#define TESTS_TRIALS_H

#include "array.h"
#include "rig.h"
#include "shim.h"

typedef struct test_trial {
    far_context *context;
    const far_call *call; /* on an out-of-order queue it waits for an event and asks for one; elsewhere NULL */
    bool was_refused;     /* the latest failure claims to have changed nothing */
} test_trial;

extern test_trial trial;

#define FOR_EACH_FAULT(order) for (bool playing = begin_trials(order); playing; playing = next_trial())

/* Only these calls meet the fault. One may fail only if it did, and then with the right status, a message, and no
 * event. The fault is over after that, so a loop that repeats the call ends. */
#define FAILS(expression) (begin_attempt(), end_attempt(expression))

/* For a call whose failure leaves nothing to check. */
#define PERSIST(expression) \
    do { \
    } while (FAILS(expression))

/* Finishes the trial's work. Judging is slow, so this says whether no earlier trial left the same bits in the arrays.
 * Nameless ones are passed over. */
#define IS_NEW_RESULT(...) is_new_result((const test_array *const[]){__VA_ARGS__, NULL})

/* The references to each kind of object. */
typedef struct references {
    int to[SHIM_OBJECTS];
} references;

references count_references(void);
void expect_references(references before);

/* For the macros above. */
bool begin_trials(queue_order order);
bool next_trial(void);
void begin_attempt(void);
bool end_attempt(far_status status);
bool is_new_result(const test_array *const *arrays);

#endif
