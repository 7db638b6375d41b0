/* In the walk, Q and K are the pair for distant keys, and the other Q and K the pair for near ones. */
#include "engine/layout.h"
#include "engine/matrix.h"
#include "engine/prelude.h"
#include "engine/rotation.h"
#include "engine/utility.h"
#include "runtime/convert.h"

#include <math.h>
#include <string.h>

/* With more queries than this, testing each key against them costs more than rotating it. */
enum { FEW_QUERIES = 256 };

typedef struct {
    far_submission *submission;
    const far_rerope_task *rerope;
    far_task source; /* the unrotated Q and K, where the rotations read them */
    far_task walk;
} rerope_call;

static bool has_ids(const far_placing *placing) { return placing->ids.view.format.type || placing->track.step == 0; }

static void describe_nearness(rerope_call *call, int64_t *taken)
{
    const far_rerope_task *rerope = call->rerope;
    const far_grid *grid = &call->walk.params.grid;
    far_positioning *of = &call->walk.params.of.positions;
    far_planning *planning = &call->walk.batch.planning;
    if (rerope->queries_follow_offset)
        planning->options |= FAR_POSITIONS_FOLLOW;
    if (!has_ids(&rerope->queries) && !has_ids(&rerope->keys)) {
        const int64_t apart = rerope->queries.track.first - rerope->keys.track.first;
        call->walk.walk = FAR_WALK_REROPE;
        planning->near_low = far_diagonal(apart, rerope->window - 1);
        planning->near_high = far_diagonal(apart, 1 - rerope->window);
        of->near_low = (int)far_clamp(planning->near_low, -grid->queries, grid->keys);
        of->near_high = (int)far_clamp(planning->near_high, -grid->queries, grid->keys);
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

/* Makes one or two of the walk's tensors, by rotating tokens [first, end) of the caller's Q or K. In a ragged
 * batch each sequence has a `first` of its own, and `end` bounds their number. */
typedef struct {
    int source, turns;
    int64_t first, end;
    int outputs, slots[2];
    far_stance stances[2];
    bool near_only;
} rotation;

enum { MAX_ROTATIONS = 3 };

/* A ragged batch's bounds may exceed its tensors. The tensors' own extents then bound the rotations, and keep a path
 * that reads whole tiles within V, which has the extent of the rotated K. */
static int64_t most_tokens(const rerope_call *call, int slot)
{
    const far_grid *grid = &call->walk.params.grid;
    const far_planning *planning = &call->walk.batch.planning;
    const int bound = slot == FAR_SLOT_K ? grid->keys : grid->queries;
    const int room = slot == FAR_SLOT_K ? planning->k_tokens : planning->q_tokens;
    return far_task_is_ragged(&call->walk) ? far_clamp(room, 1, bound) : bound;
}

/* Only the keys that may be near some query are rotated for the near pairs. */
static rotation near_keys(const rerope_call *call)
{
    const far_grid *grid = &call->walk.params.grid;
    const far_positioning *of = &call->walk.params.of.positions;
    const int64_t keys = most_tokens(call, FAR_SLOT_K);
    rotation r = {FAR_SLOT_K, FAR_TURNS_OTHER_KEYS, 0, keys, 1, {FAR_SLOT_OTHER_K}, {{.rate = 1, .is_key = true}}};
    if (call->walk.walk == FAR_WALK_REROPE_BY_IDS) {
        r.near_only = grid->queries <= FEW_QUERIES;
    } else if (far_task_is_ragged(&call->walk)) {
        r.turns = FAR_TURNS_NEAR_KEYS;
        r.end = far_min(keys, most_tokens(call, FAR_SLOT_Q) + 2 * far_min(call->rerope->window, keys));
    } else {
        r.first = far_clamp(of->near_low, 0, grid->keys);
        r.end = far_clamp((int64_t)grid->queries + of->near_high, r.first, grid->keys);
    }
    return r;
}

static int plan_rotations(const rerope_call *call, rotation rotations[MAX_ROTATIONS])
{
    const far_rerope_task *rerope = call->rerope;
    const int64_t queries = most_tokens(call, FAR_SLOT_Q), keys = most_tokens(call, FAR_SLOT_K);
    const double window = (double)rerope->window, leak = rerope->leak;

    /* If the tables end before the window, so do all distances, and no pair is distant. */
    far_stance distant = {.shift = fmin(window, (double)rerope->turner.limit - 1), .meets_unturned = true};
    if (leak != 0)
        distant = (far_stance){.rate = 1 / leak, .shift = window - window / leak};
    rotations[0] = (rotation){
        FAR_SLOT_Q, FAR_TURNS_QUERIES, 0, queries, 2, {FAR_SLOT_OTHER_Q_OR_V, FAR_SLOT_Q}, {{.rate = 1}, distant}};
    rotations[1] = near_keys(call);
    rotations[2] =
        (rotation){FAR_SLOT_K, FAR_TURNS_KEYS, 0, keys, 1, {FAR_SLOT_K}, {{.rate = distant.rate, .is_key = true}}};
    return leak != 0 ? 3 : 2;
}

static int heads_of(const rerope_call *call, const rotation *r)
{
    const far_grid *grid = &call->walk.params.grid;
    return r->source == FAR_SLOT_K ? grid->heads / grid->k_group : grid->heads;
}

static far_view lay_out_ragged(rerope_call *call, const rotation *r, int64_t *taken)
{
    const far_grid *grid = &call->walk.params.grid;
    const far_view *from = &call->source.params.views[r->source];
    far_planning *planning = &call->walk.batch.planning;
    const bool is_packed = r->source == FAR_SLOT_Q && far_task_is_packed(&call->walk);
    const int64_t tokens = r->source == FAR_SLOT_Q
                               ? planning->q_tokens
                               : far_min(r->end + (int64_t)2 * FAR_MAX_TILE_KEYS, most_tokens(call, FAR_SLOT_K));
    if (r->source == FAR_SLOT_K)
        planning->extents[r->turns == FAR_TURNS_KEYS ? FAR_K_EXTENT : FAR_OTHER_EXTENT] = (int)tokens;
    if (r->turns == FAR_TURNS_NEAR_KEYS)
        planning->options |= FAR_OTHER_FROM_WINDOW;

    far_view view = far_take_rows(taken, from->format, is_packed ? 1 : grid->batches, heads_of(call, r), tokens);
    if (is_packed)
        view.batch_stride = 0;
    return view;
}

/* The view takes the caller's token numbers. Tiles that cross the window read beyond the rotated tokens, so there is
 * room for that; what they find there is masked. */
static far_view lay_out(rerope_call *call, const rotation *r, int64_t *taken)
{
    if (far_task_is_ragged(&call->walk))
        return lay_out_ragged(call, r, taken);
    const far_grid *grid = &call->walk.params.grid;
    const far_view *from = &call->source.params.views[r->source];
    const int64_t first = far_max(r->first - FAR_MAX_TILE_KEYS, 0);
    const int64_t end = far_min(r->end + FAR_MAX_TILE_KEYS, r->source == FAR_SLOT_K ? grid->keys : grid->queries);
    far_view view = far_take_rows(taken, from->format, grid->batches, heads_of(call, r), end - first);
    view.offset -= first * view.token_stride;
    return view;
}

static far_status rotate(const rerope_call *call, const rotation *r)
{
    const far_rerope_task *rerope = call->rerope;
    far_view from = call->source.params.views[r->source];
    far_placing placing = r->source == FAR_SLOT_K ? rerope->keys : rerope->queries;
    from.offset += r->first * from.token_stride;
    placing.track.first += r->first * placing.track.step;

    const far_params *walk = &call->walk.params;
    far_task task = {.params = {.of = walk->of, .grid = walk->grid}};
    memcpy(task.buffers, call->walk.buffers, sizeof task.buffers);
    task.params.grid.heads = heads_of(call, r);
    task.params.grid.queries = (int)(r->end - r->first);
    task.params.of.positions.turns = r->turns;
    if (r->source == FAR_SLOT_K)
        task.params.paging = walk->paging;
    far_task_bind(&task, FAR_SLOT_Q, call->source.buffers[r->source], from);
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
    a->format.layout = b->format.layout = (short)far_min(a->format.layout, b->format.layout);
}

/* The rotation reads plain rows. And as K and V lie in like places, V must move with a K that is rotated whole. */
static bool copies_keys(const far_task *task, const far_rerope_task *rerope)
{
    const far_format k = task->params.views[FAR_SLOT_K].format;
    const bool is_scattered = far_task_is_paged(task) || task->batch.k_starts.view.format.type;
    return far_type_is_quantised((far_type)k.type) || k.layout == FAR_PIECES || (rerope->leak != 0 && is_scattered);
}

static void bind_prepared(far_task *walk, const far_rerope_task *rerope)
{
    far_task_bind(walk, FAR_SLOT_OTHER_Q_OR_V, walk->buffers[FAR_SLOT_Q], walk->params.views[FAR_SLOT_Q]);
    far_task_bind(walk, FAR_SLOT_OTHER_K, walk->buffers[FAR_SLOT_K], walk->params.views[FAR_SLOT_K]);
    far_task_bind(walk, FAR_SLOT_Q, rerope->distant_q.buffer, rerope->distant_q.view);
    far_task_bind(walk, FAR_SLOT_K, rerope->distant_k.buffer, rerope->distant_k.view);
    walk->batch.planning.options |= FAR_OTHER_LIKE_KEYS;
}

far_status far_engine_attend_rerope(far_submission *submission, const far_task *task, const far_rerope_task *rerope)
{
    if (far_task_is_empty(task))
        return far_engine_attend(submission, task);

    const bool prepared = rerope->distant_q.view.format.type;
    rerope_call call = {submission, rerope, .walk = *task};
    far_task *walk = &call.walk;
    int64_t bytes = 0;
    far_prelude_lay_out(submission->context, walk, !prepared && copies_keys(task, rerope), &bytes);
    describe_nearness(&call, &bytes);
    call.source = *walk;

    rotation rotations[MAX_ROTATIONS];
    const int count = prepared ? 0 : plan_rotations(&call, rotations);
    for (int i = 0; i < count; i++)
        for (int n = 0; n < rotations[i].outputs; n++)
            walk->params.views[rotations[i].slots[n]] = lay_out(&call, &rotations[i], &bytes);
    cl_mem scratch = NULL;
    FAR_TRY(far_submission_hold_scratch(submission, bytes, &scratch));
    far_prelude_bind(&call.source, scratch);
    far_prelude_bind(walk, scratch);
    for (int i = 0; i < count; i++)
        for (int n = 0; n < rotations[i].outputs; n++)
            walk->buffers[rotations[i].slots[n]] = scratch;
    if (prepared)
        bind_prepared(walk, rerope);
    call.source.batch = walk->batch;
    if (far_matrix_has_all_pairs(task))
        far_task_see_all(&call.source);

    far_task attention = *walk;
    far_view *views = attention.params.views;
    share_layout(&views[FAR_SLOT_Q], &views[FAR_SLOT_OTHER_Q_OR_V]);
    share_layout(&views[FAR_SLOT_K], &views[FAR_SLOT_OTHER_K]);

    /* Whatever refuses the attention does so before anything is enqueued. */
    FAR_TRY(far_rehearse(submission, &attention, far_engine_attend));

    FAR_TRY(far_prelude_run(submission, task, &call.source));
    FAR_TRY(list_positions(&call));
    for (int i = 0; i < count; i++)
        FAR_TRY(rotate(&call, &rotations[i]));
    return far_engine_attend(submission, &attention);
}
