/* Which keys each head of a call attends to, known on the host, leaving aside any mask. Heads are numbered through the
 * whole batch. */
#ifndef SURVEY_H
#define SURVEY_H

#include "choices.h"

typedef struct survey {
    const far_attention *attention;
    int64_t heads;
    choices chosen;
    double *pairs;                  /* [heads]: the (query, key) pairs that each attends */
    double mean_pairs, dense_pairs; /* of a head, and of one in dense_counterpart() */
} survey;

/* The call is one that the library has accepted. Free the survey whatever the outcome. */
outcome survey_take(survey *self, far_context *context, const far_attention *attention);
void survey_free(survey *self);

/* Fills `seen`, [keys]. */
outcome survey_seen_keys(const survey *self, int64_t head, int64_t query, bool *seen);

/* Their quotient, or 1 if dense attention has no pairs. */
double attended_share(double pairs, double dense_pairs);

/* The same call with no window or pattern: causal if either implies it. */
far_attention dense_counterpart(const far_attention *attention);

/* Query 0's position, and how many keys a query sees on either side of its own, which may be infinitely many. */
typedef struct band {
    double offset, behind, ahead;
} band;

band band_of(const far_attention *attention);

/* The pairs that one head's window holds. For a sparse call that is the causal triangle. */
double band_pairs(const far_attention *attention);

#endif
