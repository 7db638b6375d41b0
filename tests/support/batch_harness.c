#include "batch_harness.h"

static const float blank = -24576; /* exact in every type */

const batch_case served_batch = {
    {"served batch", .options = {.causal = true}, .heads = 4, .kv_heads = 2},
    SEQUENCES({300, 300}, {0, 0}, {70, 198}, {3, 100}, {1, 1500}),
    PAGES_OF(16),
};

batch_case sparse_served_batch(void)
{
    batch_case spec = served_batch;
    spec.base.sparse = mixed_heads.sparse;
    spec.base.reach = FAST_PATHS;
    spec.after_prefix = true;
    return spec;
}

static void expect_batch_inputs_untouched(const test_batch *b)
{
    const test_array *lists[] = {&b->q_starts, &b->k_starts, &b->k_lengths, &b->q_offsets, &b->page_table};
    for (int i = 0; i < COUNT(lists); i++)
        if (lists[i]->name)
            expect_untouched(lists[i]);
    expect_inputs_untouched(&b->whole);
}

void blank_outputs(const test_batch *batch)
{
    array_fill(&batch->whole.out, blank);
    array_fill(&batch->whole.lse, blank);
    if (batch->whole.matrix.name)
        array_poison(&batch->whole.matrix);
}

static bool is_owned(const test_array *output, const bool *owned, int64_t row)
{
    const int64_t *shape = output->tensor.shape;
    return owned[row / shape[FAR_TOKENS] / shape[FAR_HEADS] * shape[FAR_TOKENS] + row % shape[FAR_TOKENS]];
}

static void expect_written_rows(const test_array *output, const bool *owned, const char *label)
{
    const int64_t *shape = output->tensor.shape;
    for (int64_t i = 0; i < array_rows(output) * shape[FAR_DIM]; i++) {
        const bool is_due = is_owned(output, owned, i / shape[FAR_DIM]);
        if (is_due == (output->values[i] == blank))
            ck_abort_msg("%s: %s is %s at %s", label, output->name, is_due ? "unwritten" : "written for no sequence",
                         array_place(output, (size_t)i));
    }
}

static void expect_stray_rows_unseen(const test_problem *whole, const bool *owned, const char *label)
{
    const test_array *matrix = &whole->matrix;
    array_read(matrix);
    for (int64_t row = 0; row < array_rows(matrix); row++)
        if (!is_owned(matrix, owned, row))
            expect_unseen(label, whole, row, 0);
}

static void collect(const test_batch *b, bool lse, const char *label)
{
    const test_array *whole = lse ? &b->whole.lse : &b->whole.out;
    const int64_t tokens = whole->tensor.shape[FAR_TOKENS];
    bool *owned = test_memory((size_t)(whole->tensor.shape[FAR_BATCH] * tokens), sizeof *owned);
    array_read(whole);
    for (const test_sequence *s = b->sequences; s < b->sequences + b->count; s++) {
        const test_array *own = lse ? &s->own.lse : &s->own.out;
        array_copy_tokens(own, (token_place){0}, whole, s->q_at, s->own.spec.queries);
        array_send(own);
        array_read(own);
        memset(owned + s->q_at.batch * tokens + s->q_at.token, true, (size_t)s->own.spec.queries);
    }
    expect_written_rows(whole, owned, label);
    if (!lse && b->whole.matrix.name)
        expect_stray_rows_unseen(&b->whole, owned, label);
}

void collect_results(const test_batch *batch, const char *label)
{
    collect(batch, false, label);
    if (batch->whole.spec.without_lse)
        expect_untouched(&batch->whole.lse);
    else
        collect(batch, true, label);
}

void judge_batch(far_path path, const test_batch *stages, int count, const char *label)
{
    collect_results(&stages[count - 1], label);
    for (int s = 0; s < stages->count; s++) {
        test_problem own[MAX_STAGES];
        for (int i = 0; i < count; i++) {
            own[i] = stages[i].sequences[s].own;
            own[i].decoded_exactly = path_decodes_exactly(path);
            choose_and_judge(rig.contexts[path], &own[i]);
        }
        expect_attention(format("%s, sequence %d", label, s), own, count);
    }
}

far_report attend_and_judge_batch(far_context *context, const test_batch *batch)
{
    blank_outputs(batch);
    const far_report report = attend(context, &batch->whole, (far_call){0});
    expect_ok(far_finish(context));
    judge_batch(report.path, batch, 1, label_of(report));
    return report;
}

void expect_same_sequence(const test_sequence *a, const test_sequence *b, const char *label)
{
    const test_problem *x = &a->own, *y = &b->own;
    ck_assert_str_eq(x->spec.name, y->spec.name);
    ck_assert_msg(memcmp(x->out.values, y->out.values, array_bytes(&x->out)) == 0 &&
                      memcmp(x->lse.values, y->lse.values, array_bytes(&x->lse)) == 0,
                  "%s changed the bits of \"%s\"", label, x->spec.name);
}

static void run_batch_case(const void *spec, far_path path)
{
    const test_batch b = batch_create(*(const batch_case *)spec);
    if (refuses(path, &b.whole))
        return;
    expect_path(attend_and_judge_batch(rig.contexts[path], &b), path, &b.whole);
    for (int i = 0; i < b.whole.spec.repeats; i++) {
        attend(rig.contexts[path], &b.whole, (far_call){0});
        expect_same_bits(&b.whole.out, "a repeat");
    }
    expect_batch_inputs_untouched(&b);
}

void add_batch_case(Suite *suite, batch_case spec)
{
    add_row_across_paths(suite, spec.base.reach, spec.base.name, run_batch_case, test_copy(&spec, sizeof spec));
}

void add_batch_cases(Suite *suite, const batch_case *table, int count)
{
    for (int i = 0; i < count; i++)
        add_batch_case(suite, table[i]);
}
