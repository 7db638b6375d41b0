/* An operation's arguments, checked one by one as they are described to the engine. */
#ifndef FAR_REQUEST_H
#define FAR_REQUEST_H

#include "engine/sparse.h"
#include "ops/operand.h"

#include <farattn/attention.h>

/* A last stage with ReRoPE has the most: nine tensors, two each of tables and ids, five lists of its sequences, six
 * score options, and the caller's scratch. */
enum { FAR_MAX_OPERANDS = 25 };

typedef struct far_request {
    far_submission submission;
    far_task task;
    int64_t rows[FAR_DIM]; /* the result's batch, heads and tokens, which with sequences are not the grid's */
    far_operand operands[FAR_MAX_OPERANDS];
    int operand_count;
} far_request;

/* Unless this fails, end with far_request_close(). */
far_status far_request_open(far_request *request, far_context *context, const far_call *call);
far_status far_request_close(far_request *request, far_status status);

/* Takes the result's batch, heads and tokens from this tensor's shape, if they are within the limits. */
far_status far_request_rows(far_request *request, const char *name, const far_tensor *tensor);

/* A tensor as a request expects it. */
typedef struct far_expected {
    int slot;
    const char *name;
    int access;
    int64_t shape[FAR_AXES];
    const char *shape_from;    /* what the shape must agree with */
    far_type type;             /* or any float type */
    bool broadcasts[FAR_AXES]; /* the axes that may also be 1 */
    bool may_be_quantised;     /* besides any float type */
} far_expected;

/* Checks a tensor, also against those added before it. */
far_status far_request_check(far_request *request, const far_tensor *tensor, const far_expected *expected,
                             far_binding *binding);

/* Checks a tensor and binds it to its slot. */
far_status far_request_add(far_request *request, const far_tensor *tensor, const far_expected *expected);

/* Adds a tensor of the result's batch, heads and tokens. */
far_status far_request_add_rows(far_request *request, const far_tensor *tensor, int64_t width, far_expected expected);

/* Adds the tensors of an operation on rows. It works in place if `out` is absent, or the very same view as `x`. */
far_status far_request_add_x_and_out(far_request *request, const far_tensor *x, const far_tensor *out);

/* Adds the output and, if it is present, the lse. */
far_status far_request_add_result(far_request *request, const far_tensor *out, const far_tensor *lse, int64_t width);

/* Adds Q and K, with the scale, the bias and the mask. */
far_status far_request_add_scoring(far_request *request, const far_attention *attention);

/* See scores.h. The task has its lengths already. The matrix is added after the result. */
far_status far_request_add_score_options(far_request *request, const far_attention *attention);
far_status far_request_add_matrix(far_request *request, const far_attention *attention);

/* Makes the task a ragged one, whose grid has the sequences and their bounds. Q and K have their limits checked. */
far_status far_request_add_sequences(far_request *request, const far_attention *attention);

/* Checks K or V, which has been added, as the sequences' storage. */
far_status far_request_add_storage(far_request *request, const far_attention *attention, int slot);

far_status far_request_add_values(far_request *request, const far_attention *attention);

/* Hands a complete request to the engine, with the patterns or the ReRoPE of `attention` if it has any. */
far_status far_request_attend(far_request *request, const far_attention *attention);

far_status far_request_attend_sparse(far_request *request, const far_attention *attention);
far_status far_request_attend_rerope(far_request *request, const far_attention *attention);

/* Whether the caller filled in any of an optional tensor. */
bool far_tensor_is_given(const far_tensor *tensor);

#endif
