/* A job as plain calls, without sequences or pages, which give the same result: one for each sequence of an uneven
 * batch, and otherwise one for the whole. Surveys and the reference know only such calls. */
#ifndef PIECES_H
#define PIECES_H

#include "job.h"
#include "survey.h"

typedef struct piece {
    int64_t index, count; /* among the job's pieces; the index is that of its first item of the batch too */
    far_attention attention;
    far_sparse sparse; /* the attention's */
} piece;

typedef outcome piece_visitor(const piece *self, void *user);

/* Stops at the first visit that is not DONE. A piece lasts as long as its visit. */
outcome visit_pieces(const job *work, piece_visitor *visit, void *user);

typedef outcome survey_visitor(const piece *self, const survey *attended, void *user);

/* Likewise, with a survey of each piece. */
outcome survey_pieces(const job *work, far_context *context, survey_visitor *visit, void *user);

/* Refuses a sparse job that has a sequence which the library would leave dense, unless the job asks for that. */
outcome require_patterns_honoured(const job *work);

/* Whether the job must be run a piece at a time, as the library applies no pattern to a lone query among sequences. */
bool runs_in_pieces(const job *work);

#endif
