/* In the walk, Q and K are the pair for distant keys, and the other Q and K the pair for near ones. */
#include "engine/layout.h"
#include "engine/rotation.h"
#include "engine/utility.h"

#include <math.h>

/* With more queries than this, testing each key against them costs more than rotating it. */
enum { FEW_QUERIES = 256 };

typedef struct {
    far_submission *submission;
    const far_rerope_task *rerope;
    const far_task *given;
    far_task walk;
} rerope_call;

static bool has_ids(const far_placing *placing) { return placing->ids.view.format.type || placing->track.step == 0; }

/* Beyond the lengths, all values of j - i mean the same. */
static int diagonal(const far_grid *grid, int64_t apart, int64_t more)
{
    int64_t sum = 0;
    if (__builtin_add_overflow(apart, more, &sum))
        sum = more;
    return (int)far_clamp(sum, -grid->queries, grid->keys);
}

static void describe_nearness(rerope_call *call, int64_t *taken)
{
    const far_rerope_task *rerope = call->rerope;
    const far_grid *grid = &call->walk.params.grid;
    far_positioning *of = &call->walk.params.of.positions;
    if (!has_ids(&rerope->queries) && !has_ids(&rerope->keys)) {
        const int64_t apart = rerope->queries.track.first - rerope->keys.track.first;
        call->walk.walk = FAR_WALK_REROPE;
        of->near_low = diagonal(grid, apart, 1 - rerope->window);
        of->near_high = diagonal(grid, apart, rerope->window - 1);
        return;
    }
    call->walk.walk = FAR_WALK_REROPE_BY_IDS;
    of->window = (int)far_min(rerope->window, FAR_MAX_POSITION_ID + 1);
    of->q_positions = far_take_array(taken, grid->batches, grid->queries, sizeof(int));
    of->k_positions = far_take_array(taken, grid->batches, grid->keys, sizeof(int));
    of->q_ranges =
        far_take_array(taken, grid->batches, far_divide_up(grid->queries, FAR_POSITION_GRANULE), 2 * sizeof(int));
    of->k_ranges =
        far_take_array(taken, grid->batches, far_divide_up(grid->keys, FAR_POSITION_GRANULE), 2 * sizeof(int));
}

static far_status list_positions(const rerope_call *call)
{
    if (call->walk.walk != FAR_WALK_REROPE_BY_IDS)
        return FAR_OK;
    far_task task = call->walk;
    far_grid *grid = &task.params.grid;
    grid->heads = 1;
    task.params.of.positions.track = call->rerope->queries.track;
    task.params.of.positions.key_track = call->rerope->keys.track;
    FAR_TRY(far_bind_ids(call->submission, &task, FAR_SLOT_IDS, &call->rerope->queries.ids));
    FAR_TRY(far_bind_ids(call->submission, &task, FAR_SLOT_KEY_IDS, &call->rerope->keys.ids));
    const int64_t granules = far_divide_up(far_max(grid->queries, grid->keys), FAR_POSITION_GRANULE);
    return far_utility_run(call->submission, FAR_LIST_POSITIONS, &task, granules, 0);
}

/* Makes one or two of the walk's tensors, by rotating tokens [first, end) of the caller's Q or K. */
typedef struct {
    int source;
    int64_t first, end;
    int outputs, slots[2];
    far_stance stances[2];
    bool near_only;
} rotation;

enum { MAX_ROTATIONS = 3 };

/* Only the keys that may be near some query are rotated for the near pairs. */
static rotation near_keys(const rerope_call *call)
{
    const far_grid *grid = &call->walk.params.grid;
    const far_positioning *of = &call->walk.params.of.positions;
    rotation r = {FAR_SLOT_K, 0, grid->keys, 1, {FAR_SLOT_OTHER_K}, {{.rate = 1, .is_key = true}}};
    if (call->walk.walk == FAR_WALK_REROPE_BY_IDS) {
        r.near_only = grid->queries <= FEW_QUERIES;
    } else {
        r.first = far_clamp(of->near_low, 0, grid->keys);
        r.end = far_clamp((int64_t)grid->queries + of->near_high, r.first, grid->keys);
    }
    return r;
}

static int plan_rotations(const rerope_call *call, rotation rotations[MAX_ROTATIONS])
{
    const far_rerope_task *rerope = call->rerope;
    const far_grid *grid = &call->walk.params.grid;
    const double window = (double)rerope->window, leak = rerope->leak;

    /* If the tables end before the window, so do all distances, and no pair is distant. */
    far_stance distant = {.shift = fmin(window, (double)rerope->turner.limit - 1), .meets_unturned = true};
    if (leak != 0)
        distant = (far_stance){.rate = 1 / leak, .shift = window - window / leak};
    rotations[0] =
        (rotation){FAR_SLOT_Q, 0, grid->queries, 2, {FAR_SLOT_OTHER_Q_OR_V, FAR_SLOT_Q}, {{.rate = 1}, distant}};
    rotations[1] = near_keys(call);
    rotations[2] = (rotation){FAR_SLOT_K, 0, grid->keys, 1, {FAR_SLOT_K}, {{.rate = distant.rate, .is_key = true}}};
    return leak != 0 ? 3 : 2;
}

/* The view takes the caller's token numbers. Tiles that cross the window read beyond the rotated tokens, so there is
 * room for that; what they find there is masked. */
static far_view lay_out(const rerope_call *call, const rotation *r, int64_t *taken)
{
    const far_grid *grid = &call->walk.params.grid;
    const far_view *from = &call->given->params.views[r->source];
    const int64_t first = far_max(r->first - FAR_MAX_TILE_KEYS, 0);
    const int64_t end = far_min(r->end + FAR_MAX_TILE_KEYS, r->source == FAR_SLOT_K ? grid->keys : grid->queries);
    far_view view = far_take_rows(taken, from->format, grid->batches, grid->heads / from->group, end - first);
    view.offset -= first * view.token_stride;
    view.group = from->group;
    return view;
}

static far_status rotate(const rerope_call *call, const rotation *r)
{
    const far_rerope_task *rerope = call->rerope;
    far_view from = call->given->params.views[r->source];
    far_placing placing = r->source == FAR_SLOT_K ? rerope->keys : rerope->queries;
    from.offset += r->first * from.token_stride;
    placing.track.first += r->first * placing.track.step;

    const far_params *walk = &call->walk.params;
    far_task task = {.params = {.of = walk->of,
                                .grid = {walk->grid.batches, walk->grid.heads / from.group, (int)(r->end - r->first)}}};
    task.buffers[FAR_SLOT_SCRATCH] = call->walk.buffers[FAR_SLOT_SCRATCH];
    far_task_bind(&task, FAR_SLOT_Q, call->given->buffers[r->source], from);
    for (int n = 0; n < r->outputs; n++) {
        far_view to = walk->views[r->slots[n]];
        to.offset += r->first * to.token_stride;
        far_task_bind(&task, n == 0 ? FAR_SLOT_OUT : FAR_SLOT_SECOND_OUT, task.buffers[FAR_SLOT_SCRATCH], to);
    }
    task.params.of.positions.near_queries = r->near_only ? walk->grid.queries : 0;
    if (rerope->log_n_length && r->source == FAR_SLOT_Q)
        task.params.of.positions.log_n_factor = (float)(1 / log((double)rerope->log_n_length));
    return far_engine_rotate(call->submission, &task, &rerope->turner, &placing, r->stances);
}

/* One kernel reads both sources of a tensor, so it is built for the worse of their layouts. */
static void share_layout(far_view *a, far_view *b)
{
    a->format.layout = b->format.layout = (int)far_min(a->format.layout, b->format.layout);
}

far_status far_engine_attend_rerope(far_submission *submission, const far_task *task, const far_rerope_task *rerope)
{
    if (far_task_is_empty(task))
        return far_engine_attend(submission, task);

    rerope_call call = {submission, rerope, task, *task};
    far_task *walk = &call.walk;
    int64_t bytes = 0;
    describe_nearness(&call, &bytes);

    rotation rotations[MAX_ROTATIONS];
    const int count = rerope->distant_q.view.format.type ? 0 : plan_rotations(&call, rotations);
    for (int i = 0; i < count; i++)
        for (int n = 0; n < rotations[i].outputs; n++)
            walk->params.views[rotations[i].slots[n]] = lay_out(&call, &rotations[i], &bytes);
    FAR_TRY(far_submission_hold_scratch(submission, bytes, &walk->buffers[FAR_SLOT_SCRATCH]));
    for (int i = 0; i < count; i++)
        for (int n = 0; n < rotations[i].outputs; n++)
            walk->buffers[rotations[i].slots[n]] = walk->buffers[FAR_SLOT_SCRATCH];
    if (count == 0) {
        far_task_bind(walk, FAR_SLOT_OTHER_Q_OR_V, task->buffers[FAR_SLOT_Q], task->params.views[FAR_SLOT_Q]);
        far_task_bind(walk, FAR_SLOT_OTHER_K, task->buffers[FAR_SLOT_K], task->params.views[FAR_SLOT_K]);
        far_task_bind(walk, FAR_SLOT_Q, rerope->distant_q.buffer, rerope->distant_q.view);
        far_task_bind(walk, FAR_SLOT_K, rerope->distant_k.buffer, rerope->distant_k.view);
    }

    far_task attention = *walk;
    far_view *views = attention.params.views;
    share_layout(&views[FAR_SLOT_Q], &views[FAR_SLOT_OTHER_Q_OR_V]);
    share_layout(&views[FAR_SLOT_K], &views[FAR_SLOT_OTHER_K]);

    /* Whatever refuses the attention does so before anything is enqueued. */
    far_submission rehearsal = far_submission_rehearsal(submission);
    FAR_TRY(far_engine_attend(&rehearsal, &attention));

    FAR_TRY(list_positions(&call));
    for (int i = 0; i < count; i++)
        FAR_TRY(rotate(&call, &rotations[i]));
    return far_engine_attend(submission, &attention);
}
