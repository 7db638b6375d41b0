#include "engine/utility.h"

#include "engine/speed.h"
#include "engine/stints.h"
#include "runtime/numbers.h"

#include <farattn/attention.h>
#include <stdio.h>

enum { WHOLE_GROUP = 1 << 20, RUNGS = 3, CHUNK = 4, NORM_CHUNK = 8, CPU_CHUNK = 16 };

/* That share a row. Each of them finds and closes it, which takes more instructions than to move a chunk. */
enum { MERGE_THREADS = 8 };

static const struct {
    const char *entry;
    int piece_threads; /* at most */
    const char *files[5];
} utilities[] = {
    [FAR_MERGE] = {"merge", 0, {"epilogue.cl", "merge.cl"}},
    [FAR_MERGE_PARTS] = {"merge_parts", FAR_ROW_THREADS, {"epilogue.cl", "parts.cl", "merge_parts.cl"}},
    [FAR_SUM_PARTS] = {"sum_parts", 1, {"epilogue.cl", "sum_parts.cl"}},
    [FAR_PLAN] = {"plan", WHOLE_GROUP, {"cut.h", "epilogue.cl", "plan.cl"}},
    [FAR_GATHER_KEYS] = {"gather_keys", FAR_ROW_THREADS, {"storage/gather.cl"}},
    [FAR_SUMMARISE_MASKS] = {"summarise_masks", WHOLE_GROUP, {"masks/rows.cl", "masks/summarise.cl"}},
    [FAR_CLEAR_MATRIX] = {"clear_matrix", FAR_ROW_THREADS, {"clear_matrix.cl"}},
    [FAR_SUM_DIAGONALS] = {"sum_diagonals", 1, {"select/sum_diagonals.cl"}},
    [FAR_CHOOSE_LINES] = {"choose_lines", WHOLE_GROUP, {"select/lists.cl", "select/choose_lines.cl"}},
    [FAR_TRACE_SPANS] = {"trace_spans",
                         1,
                         {"select/lists.cl", "pattern/lines.cl", "select/spans.cl", "select/trace_spans.cl"}},
    [FAR_PLAN_BLOCKS] = {"plan_blocks",
                         1,
                         {"select/lists.cl", "pattern/lines.cl", "select/spans.cl", "select/plan_blocks.cl"}},
    [FAR_PICK_COLUMNS] = {"pick_columns", FAR_ROW_THREADS, {"select/pick_columns.cl"}},
    [FAR_MARK_LINES] = {"mark_lines", 1, {"select/lists.cl", "select/mark_lines.cl"}},
    [FAR_POOL_BLOCKS] = {"pool_blocks", FAR_ROW_THREADS, {"select/pool_blocks.cl"}},
    [FAR_CHOOSE_BLOCKS] = {"choose_blocks", WHOLE_GROUP, {"select/lists.cl", "select/choose_blocks.cl"}},
    [FAR_CHOOSE_KEYS] = {"choose_keys", WHOLE_GROUP, {"select/lists.cl", "select/choose_keys.cl"}},
    [FAR_WRITE_KV] = {"write_kv", 0, {"cache/quantise.cl", "cache/words.cl", "cache/write.cl"}},
    [FAR_LIST_POSITIONS] = {"list_positions", 1, {"rope/position.cl", "rope/list_positions.cl"}},
    [FAR_ROTATE] = {"rotate_rows", 1, {"rope/position.cl", "rope/rotate.cl"}},
    [FAR_NORMALISE] = {"normalise_rows", 0, {"cache/words.cl", "linear/normalise.cl"}},
};

typedef struct {
    int utility, threads;
    far_format q, k, v, out, o; /* of those slots; see specialise() in cl/job.cl */
    int has_formats;            /* of all five; without it, of q and out if they are set */
    int chunk, width, interleaved, has_tables, outputs, planned, paged; /* for the rotation */
    int sharers;                                                        /* of a block that is written, at most */
} rung;

static bool is_on_gpu(const far_submission *submission)
{
    return submission->context->device.info.type & CL_DEVICE_TYPE_GPU;
}

/* The work-items that write a block take two chunks each. */
static int chunk_of(const rung *r)
{
    if (r->utility == FAR_NORMALISE)
        return NORM_CHUNK;
    if (r->utility == FAR_ROTATE)
        return r->chunk;
    return r->utility == FAR_WRITE_KV ? FAR_QUANT_BLOCK / 2 / (int)far_min(r->threads, r->sharers) : CHUNK;
}

static far_status build(far_context *context, const rung *r, far_kernel **kernel)
{
    char description[sizeof(*kernel)->description];
    snprintf(description, sizeof description, "the %s kernel (%d threads)", utilities[r->utility].entry, r->threads);
    far_text source = {0};
    far_text_print(&source, "#define THREADS %d\n#define ROW_THREADS %d\n#define BLOCKS 1\n#define CHUNK %d\n",
                   r->threads, (int)far_min(r->threads, r->utility == FAR_MERGE ? MERGE_THREADS : FAR_ROW_THREADS),
                   chunk_of(r));
    far_text_print(&source, "#define LIST_THREADS %s\n", r->utility == FAR_CHOOSE_BLOCKS ? "ROW_THREADS" : "THREADS");
    if (r->utility == FAR_ROTATE) {
        far_text_print(&source,
                       "#define DIM %d\n#define WIDTH %d\n#define INTERLEAVED %d\n#define HAS_TABLES %d\n"
                       "#define OUTPUTS %d\n#define PLANNED %d\n#define PAGED %d\n",
                       r->q.width, r->width, r->interleaved, r->has_tables, r->outputs, r->planned, r->paged);
    }
    if (r->q.type || r->has_formats) {
        far_define_format(&source, "Q", r->q);
        far_define_format(&source, "OUT", r->out);
    }
    if (r->has_formats) {
        far_define_format(&source, "K", r->k);
        far_define_format(&source, "V", r->v);
        far_define_format(&source, "O", r->o);
    }
    far_source_add(&source, FAR_FILES("abi.h", "base.cl", "formats.cl", "tensor.cl", "job.cl", "sequence.cl", "item.cl",
                                      "piece.cl"));
    far_source_add(&source, utilities[r->utility].files);
    const far_recipe recipe = {
        .description = description, .entry = utilities[r->utility].entry, .threads = (size_t)r->threads};
    return far_source_build(context, r, sizeof *r, &source, recipe, kernel);
}

/* `lots` times `pieces`, where each lot starts a new work-group. */
typedef struct {
    int64_t lots, pieces, max_groups;
    int piece_threads; /* at most */
} work;

static double summarised_elements(const far_params *params)
{
    const far_view *bias = &params->views[FAR_SLOT_BIAS], *mask = &params->views[FAR_SLOT_MASK];
    const double rows = (double)far_min(INT64_C(1) << params->of.masks.row_shift, params->grid.queries);
    const double heads = bias->head_stride || mask->head_stride ? params->grid.k_group : 1;
    const double keys = (double)far_min(FAR_WORD_KEYS, params->grid.keys);
    return keys * heads * (bias->token_stride || mask->token_stride ? rows : 1) + rows;
}

/* Roughly the most elements that one piece reads or writes. A search of a list counts as a few. */
static double piece_elements(far_utility utility, const far_params *params)
{
    enum { SEARCH = 16, SELECTION_PASSES = 8, PRODUCTS_AN_ELEMENT = 8 };
    const far_sparse_scratch *sparse = &params->of.sparse;
    const far_view *views = params->views;
    const double keys = params->grid.keys, q_dim = views[FAR_SLOT_Q].format.width;
    const double kv_dims = views[FAR_SLOT_K].format.width + views[FAR_SLOT_V].format.width;
    const double result = 1 + (double)far_max(views[FAR_SLOT_OUT].format.width, views[FAR_SLOT_O].format.width);
    switch (utility) {
    case FAR_MERGE:
    case FAR_CLEAR_MATRIX:
        return result;
    case FAR_MERGE_PARTS:
    case FAR_SUM_PARTS:
        return result * (double)far_max(params->grid.cut.parts, 2);
    case FAR_NORMALISE:
        return params->of.normalising.width;
    case FAR_GATHER_KEYS:
    case FAR_PICK_COLUMNS:
        return kv_dims;
    case FAR_SUMMARISE_MASKS:
        return summarised_elements(params);
    case FAR_CHOOSE_LINES:
        return keys * SELECTION_PASSES;
    case FAR_CHOOSE_KEYS:
        return keys * (SELECTION_PASSES + 2.0 * params->of.keeping.pool_reach);
    case FAR_TRACE_SPANS:
        return sparse->max_offsets;
    case FAR_PLAN_BLOCKS:
        return sparse->max_offsets + sparse->max_columns;
    case FAR_POOL_BLOCKS:
        return 2 * q_dim * sparse->block_size;
    case FAR_CHOOSE_BLOCKS:
        return FAR_BLOCKS_TOGETHER * keys / sparse->block_size * (q_dim / PRODUCTS_AN_ELEMENT + SELECTION_PASSES);
    case FAR_WRITE_KV:
    case FAR_ROTATE:
        return 2 * FAR_QUANT_BLOCK;
    default:
        return SEARCH;
    }
}

static far_status launch(far_submission *submission, const rung *r, const far_task *task, const work *w)
{
    far_kernel *kernel = far_kernel_find(submission->context, r, sizeof *r);
    if (!kernel)
        FAR_TRY(build(submission->context, r, &kernel));
    FAR_TRY(far_kernel_usable(kernel));

    const far_device *device = &submission->context->device;
    const int64_t together = far_divide_up(r->threads, w->piece_threads);
    const double elements = (double)together * piece_elements((far_utility)r->utility, &task->params);
    const far_load load = {.items = w->lots * far_divide_up(w->pieces, together),
                           .wave = device->info.compute_units,
                           .max_groups = w->max_groups,
                           .item_ms = far_elements_ms(device, r->threads, elements)};
    FAR_REQUIRE(load.items <= INT32_MAX, "the call is too large: batch x heads x keys must stay below 2^31");
    const far_stints stints = far_stints_of(submission->context, load);
    return far_stints_launch(submission, kernel, task->buffers, &task->params, &stints);
}

static far_status run(far_submission *submission, rung r, const far_task *task, const work *w)
{
    /* A CPU runs a work-group's items one after another. Where they do not cooperate, that is a loop to vectorise.
     * Elsewhere one is best, and the other sizes are only something else to try. */
    static const int for_gpus[RUNGS] = {256, 32, 1}, for_cpus[RUNGS] = {1, 2, 4}, for_cpu_loops[RUNGS] = {64, 8, 1};
    const int *ladder = is_on_gpu(submission) ? for_gpus : r.utility == FAR_ROTATE ? for_cpu_loops : for_cpus;
    far_status status = FAR_UNSUPPORTED;
    for (int i = 0; i < RUNGS && status == FAR_UNSUPPORTED; i++) {
        r.threads = ladder[i];
        status = launch(submission, &r, task, w);
    }
    return status;
}

/* A CPU predicts the branches on formats, so one build serves it. A GPU needs them gone to have all its loads in flight
 * at once. */
static rung for_formats(const far_submission *submission, far_utility utility, const far_task *task)
{
    const far_view *views = task->params.views;
    if (!is_on_gpu(submission))
        return (rung){(int)utility};
    return (rung){(int)utility,
                  .q = views[FAR_SLOT_Q].format,
                  .k = views[FAR_SLOT_K].format,
                  .v = views[FAR_SLOT_V].format,
                  .out = views[FAR_SLOT_OUT].format,
                  .o = views[FAR_SLOT_O].format,
                  .has_formats = true};
}

/* Rows that are not whole vectors go element by element, and wider chunks of those only take longer to build. */
static bool suits_cpu_vectors(const far_submission *submission, const far_view *views, int width)
{
    const far_format x = views[FAR_SLOT_Q].format, out = views[FAR_SLOT_OUT].format;
    return !is_on_gpu(submission) && far_min(x.layout, out.layout) >= FAR_CONTIGUOUS && x.width % CPU_CHUNK == 0 &&
           width % (2 * CPU_CHUNK) == 0;
}

far_status far_utility_rotate(far_submission *submission, const far_task *task, int width, bool interleaved)
{
    const far_view *views = task->params.views;
    const int chunk = suits_cpu_vectors(submission, views, width) ? CPU_CHUNK : CHUNK;
    const rung r = {.utility = FAR_ROTATE,
                    .chunk = chunk,
                    .q = views[FAR_SLOT_Q].format,
                    .out = views[FAR_SLOT_OUT].format,
                    .width = width,
                    .interleaved = interleaved,
                    .has_tables = views[FAR_SLOT_COS].format.type != 0,
                    .outputs = views[FAR_SLOT_SECOND_OUT].format.type ? 2 : 1,
                    .planned = task->params.grid.sequences != 0,
                    .paged = far_task_is_paged(task)};
    far_task grouped = *task;
    far_grid *grid = &grouped.params.grid;
    grid->keys = grid->heads;
    grid->heads = (int)far_divide_up(grid->heads, FAR_HEADS_TOGETHER);
    const int64_t pieces = grid->queries * (far_divide_up(width / 2, chunk) + far_divide_up(r.q.width - width, chunk));
    FAR_REQUIRE(pieces <= FAR_MAX_ROWS, "tokens x dim is %d x %d; to rotate or copy, it must stay below 2^32",
                grid->queries, r.q.width);
    return run(submission, r, &grouped, &(work){(int64_t)grid->batches * grid->heads, pieces, 0, 1});
}

far_status far_utility_write_kv(far_submission *submission, const far_task *task)
{
    const far_view *views = task->params.views;
    const far_grid *grid = &task->params.grid;

    rung r = for_formats(submission, FAR_WRITE_KV, task);
    r.sharers = is_on_gpu(submission) ? 2 : 1; /* two cover a GPU's 32-byte sector */

    const int64_t rows = (int64_t)grid->batches * grid->heads * grid->queries;
    const int64_t width = far_max(views[FAR_SLOT_K].format.width, views[FAR_SLOT_V].format.width);
    const int64_t pieces = far_round_up(rows, FAR_ROWS_TOGETHER) * far_divide_up(width, FAR_QUANT_BLOCK);
    FAR_REQUIRE(pieces <= FAR_MAX_ROWS, "k has %d rows of dim %d; a write takes at most 2^35 elements", (int)rows,
                (int)width);
    const int64_t cpu_pieces = 256; /* a work-group's, which make it worth starting */
    const int64_t max_groups = is_on_gpu(submission) ? 0 : far_divide_up(pieces, cpu_pieces);
    return run(submission, r, task, &(work){1, pieces, max_groups, r.sharers});
}

static bool has_plain_rows(const far_task *task)
{
    bool is_plain = task->params.of.normalising.width % NORM_CHUNK == 0;
    for (int slot = 0; slot < FAR_VIEW_COUNT; slot++)
        is_plain &= !task->buffers[slot] || task->params.views[slot].format.layout == FAR_ALIGNED;
    return is_plain;
}

far_status far_utility_normalise(far_submission *submission, const far_task *task)
{
    rung r = {FAR_NORMALISE};
    if (is_on_gpu(submission) && has_plain_rows(task)) {
        r.q = (far_format){task->params.views[FAR_SLOT_X].format.type, FAR_ALIGNED, NORM_CHUNK};
        r.out = (far_format){task->params.views[FAR_SLOT_OUT].format.type, FAR_ALIGNED, NORM_CHUNK};
    }

    /* As few work-items as hold a whole row. */
    far_task shared = *task;
    far_normalising *norm = &shared.params.of.normalising;
    for (norm->sharers = 1; norm->sharers * FAR_HELD_CHUNKS * NORM_CHUNK < norm->width;)
        norm->sharers *= 2;
    const far_grid *grid = &task->params.grid;
    return run(submission, r, &shared,
               &(work){1, (int64_t)grid->batches * grid->heads * grid->queries, 0, norm->sharers});
}

far_status far_utility_run(far_submission *submission, far_utility utility, const far_task *task, int64_t pieces,
                           int64_t max_groups)
{
    const far_grid *grid = &task->params.grid;
    const int64_t heads = grid->listed_heads ? grid->listed_heads : grid->heads;
    return run(submission, (rung){(int)utility}, task,
               &(work){grid->batches * heads, pieces, max_groups, utilities[utility].piece_threads});
}

far_status far_engine_merge(far_submission *submission, const far_task *task)
{
    const far_grid *grid = &task->params.grid;
    const int64_t rows = (int64_t)grid->batches * grid->heads * grid->queries;
    const far_view *views = task->params.views;
    const bool has_columns = views[FAR_SLOT_OUT].format.type || views[FAR_SLOT_O].format.type;
    const work w = {1, rows, 0, has_columns ? MERGE_THREADS : 1};
    if (!rows)
        return FAR_OK;

    /* A stage without keys binds V but adds no state, and must find its kernel built like any other length. */
    if (!has_columns || (views[FAR_SLOT_ADDED_O].format.type && !views[FAR_SLOT_ADDED_L].format.type))
        return run(submission, (rung){FAR_MERGE}, task, &w);

    /* The layouts of the added m and l vary with the length, and are of no account. */
    rung r = for_formats(submission, FAR_MERGE, task);
    r.q = (far_format){0};
    r.k = (far_format){r.k.type};
    return run(submission, r, task, &w);
}

far_status far_utility_run_flat(far_submission *submission, far_utility utility, const far_task *task, int64_t pieces)
{
    const work w = {1, pieces, 0, utilities[utility].piece_threads};
    return pieces ? run(submission, (rung){(int)utility}, task, &w) : FAR_OK;
}

void far_utility_build(const far_submission *submission, far_utility utility)
{
    static const far_task nothing;
    far_submission rehearsal = far_submission_rehearsal(submission);
    far_kernels_forgive(submission->context, far_utility_run_flat(&rehearsal, utility, &nothing, 1));
}
