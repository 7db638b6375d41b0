#include "ops/heads.h"

#include "ops/band.h"
#include "runtime/numbers.h"

#include <inttypes.h>

/* MInference's constants. */
enum { MIN_COLUMNS = 30, MIN_OFFSETS = 50, FORCED_OFFSETS = 100, DILATED_COLUMNS = 1024, USUAL_BLOCKS = 100 };
static const far_head dilated_1 = {.source = FAR_DILATED, .columns = DILATED_COLUMNS, .offsets = 8192};
static const far_head dilated_2 = {
    .source = FAR_DILATED, .columns = DILATED_COLUMNS, .offsets = 6144, .forced_offsets = 2048};

const char *far_pattern_name(far_pattern_kind kind)
{
    static const char *const names[] = {"dense",        "streaming", "vertical-slash",
                                        "block-sparse", "dilated-1", "dilated-2"};
    return (unsigned)kind < FAR_COUNT(names) ? names[kind] : "unknown";
}

/* No call has more tokens, so larger counts all mean the same. */
static int bounded(int64_t count, int64_t least) { return (int)far_clamp(count, least, FAR_MAX_TOKENS); }

static far_head entry_of(const far_pattern *p)
{
    switch (p->kind) {
    case FAR_STREAMING:
        return (far_head){
            .sinks = bounded(p->sinks, 0), .window = bounded(p->window, 0), .dense_rows = bounded(p->dense_rows, 0)};
    case FAR_VERTICAL_SLASH:
        return (far_head){.columns = bounded(p->columns, MIN_COLUMNS),
                          .offsets = bounded(p->offsets, MIN_OFFSETS),
                          .forced_offsets =
                              FAR_IS_SET(p->forced_offsets) ? bounded(p->forced_offsets.value, 0) : FORCED_OFFSETS};
    case FAR_BLOCK_SPARSE:
        return (far_head){.blocks = p->blocks ? bounded(p->blocks, 1) : USUAL_BLOCKS,
                          .force_diagonal = p->force_diagonal};
    case FAR_DILATED_1:
        return dilated_1;
    case FAR_DILATED_2:
        return dilated_2;
    default:
        return (far_head){.window = FAR_MAX_TOKENS};
    }
}

static far_line_counts lines_of(far_head head, int64_t keys)
{
    const int64_t offsets = head.source == FAR_DILATED ? far_dilated_offsets(head, bounded(keys, 0)) : head.offsets;
    return (far_line_counts){far_min(head.columns, keys), far_min(offsets, keys)};
}

far_line_counts far_count_lines(const far_pattern *patterns, int64_t pattern_count, int64_t keys)
{
    far_line_counts most = {0};
    for (int64_t i = 0; patterns && i < pattern_count; i++) {
        const far_line_counts own = lines_of(entry_of(&patterns[i]), keys);
        most = (far_line_counts){far_max(most.columns, own.columns), far_max(most.offsets, own.offsets)};
    }
    return most;
}

static bool is_given(const far_pattern *p, const far_sparse_task *task)
{
    return (p->kind == FAR_VERTICAL_SLASH && task->gives_lines) || (p->kind == FAR_BLOCK_SPARSE && task->gives_blocks);
}

static far_status check_pattern(const far_pattern *p, int index, bool given)
{
    FAR_REQUIRE((unsigned)p->kind <= FAR_DILATED_2, "patterns[%d].kind is %d, which is no far_pattern_kind", index,
                (int)p->kind);
    const struct {
        const char *name;
        int64_t value;
        far_pattern_kind kind;
        bool is_budget;
    } fields[] = {
        {"sinks", p->sinks, FAR_STREAMING, false},
        {"window", p->window, FAR_STREAMING, false},
        {"dense_rows", p->dense_rows, FAR_STREAMING, false},
        {"columns", p->columns, FAR_VERTICAL_SLASH, true},
        {"offsets", p->offsets, FAR_VERTICAL_SLASH, true},
        {"forced_offsets", p->forced_offsets.value ? p->forced_offsets.value : p->forced_offsets.set,
         FAR_VERTICAL_SLASH, true},
        {"exact", p->exact, FAR_VERTICAL_SLASH, false},
        {"blocks", p->blocks, FAR_BLOCK_SPARSE, true},
        {"force_diagonal", p->force_diagonal, FAR_BLOCK_SPARSE, true},
        {"block_size", p->block_size, FAR_BLOCK_SPARSE, false},
    };
    for (size_t i = 0; i < FAR_COUNT(fields); i++) {
        if (fields[i].value == 0)
            continue;
        const char *name = fields[i].name;
        FAR_REQUIRE(fields[i].value > 0, "patterns[%d].%s is %" PRId64 "; it must not be negative", index, name,
                    fields[i].value);
        FAR_REQUIRE(fields[i].kind == p->kind, "patterns[%d].%s is set, but the pattern is %s", index, name,
                    far_pattern_name(p->kind));
        FAR_REQUIRE(!(given && fields[i].is_budget), "patterns[%d].%s is set, but the %s are given; leave it out",
                    index, name, p->kind == FAR_BLOCK_SPARSE ? "blocks" : "lines");
    }
    FAR_REQUIRE(p->kind != FAR_STREAMING || p->sinks || p->window,
                "patterns[%d] is streaming, but sinks and window are both 0", index);
    FAR_REQUIRE(p->block_size == 0 || p->block_size == 32 || p->block_size == 64,
                "patterns[%d].block_size is %" PRId64 "; it must be 32 or 64", index, p->block_size);
    return FAR_OK;
}

static far_head_class class_of(const far_pattern *p)
{
    if (p->kind == FAR_VERTICAL_SLASH)
        return p->exact ? FAR_EXACT_LINE_HEADS : FAR_TILED_LINE_HEADS;
    if (p->kind == FAR_BLOCK_SPARSE)
        return FAR_BLOCK_HEADS;
    return p->kind == FAR_DENSE || p->kind == FAR_STREAMING ? FAR_BAND_HEADS : FAR_DILATED_HEADS;
}

/* Roughly the keys that a row sees. An offset brings a few more than itself. */
static int64_t cost_of(const far_head *h)
{
    return (int64_t)h->sinks + h->window + h->columns + 4 * (int64_t)h->offsets + h->blocks;
}

static const far_pattern *pattern_of(const far_sparse *sparse, int head)
{
    return &sparse->patterns[sparse->pattern_count == 1 ? 0 : head];
}

/* Costly heads go first, so that a launch ends on short items. Insertion keeps equal heads in their order. */
static void list_heads(const far_sparse *sparse, int heads, far_sparse_task *task)
{
    far_head *table = task->heads;
    int *first = task->class_first, counts[FAR_HEAD_CLASSES] = {0}, ends[FAR_HEAD_CLASSES];
    for (int head = 0; head < heads; head++)
        counts[class_of(pattern_of(sparse, head))]++;
    first[0] = 0;
    for (int class = 0; class < FAR_HEAD_CLASSES; class ++) {
        ends[class] = first[class];
        first[class + 1] = first[class] + counts[class];
    }
    for (int head = 0; head < heads; head++) {
        const far_head_class class = class_of(pattern_of(sparse, head));
        int at = ends[class]++;
        for (; at > first[class] && cost_of(&table[table[at - 1].listed]) < cost_of(&table[head]); at--)
            table[at].listed = table[at - 1].listed;
        table[at].listed = head;
    }
}

static far_status settle_block_size(const far_pattern *p, int *block_size)
{
    const int own = p->block_size ? (int)p->block_size : FAR_SPARSE_TILE;
    FAR_REQUIRE(!*block_size || *block_size == own, "block_size is both 32 and 64; all heads must have the same");
    *block_size = own;
    return FAR_OK;
}

far_status far_heads_describe(const far_sparse *sparse, const far_grid *grid, far_sparse_task *task)
{
    FAR_REQUIRE(grid->heads <= FAR_MAX_SPARSE_HEADS, "q has %d heads, and the limit with sparse is %d", grid->heads,
                FAR_MAX_SPARSE_HEADS);
    FAR_REQUIRE(sparse->pattern_count == 1 || sparse->pattern_count == grid->heads,
                "pattern_count is %" PRId64 "; it must be 1, or the %d heads of q", sparse->pattern_count, grid->heads);
    FAR_REQUIRE(sparse->patterns || !sparse->pattern_count, "patterns is NULL");

    task->max_columns = task->max_offsets = task->max_blocks = task->block_size = 0;
    for (int i = 0; i < sparse->pattern_count; i++) {
        FAR_TRY(check_pattern(&sparse->patterns[i], i, is_given(&sparse->patterns[i], task)));
        if (sparse->patterns[i].kind == FAR_BLOCK_SPARSE)
            FAR_TRY(settle_block_size(&sparse->patterns[i], &task->block_size));
    }
    if (!task->block_size)
        task->block_size = FAR_SPARSE_TILE;

    const int described = (int)far_min(sparse->pattern_count, grid->heads);
    for (int head = 0; head < described; head++) {
        const far_pattern *p = &sparse->patterns[head];
        const far_head entry = task->heads[head] = is_given(p, task) ? (far_head){.source = FAR_GIVEN} : entry_of(p);
        const far_line_counts lines = lines_of(entry, grid->keys);
        task->max_columns = (int)far_max(task->max_columns, lines.columns);
        task->max_offsets = (int)far_max(task->max_offsets, lines.offsets);
        task->max_blocks = (int)far_max(task->max_blocks, entry.blocks);
    }
    for (int head = described; head < grid->heads; head++)
        task->heads[head] = task->heads[0];
    list_heads(sparse, grid->heads, task);
    return FAR_OK;
}
