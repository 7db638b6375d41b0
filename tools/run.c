#include "attention_options.h"
#include "commands.h"
#include "measurement.h"
#include "output_file.h"
#include "picture.h"
#include "report.h"
#include "rerope_options.h"
#include "tensor_file.h"

#include <inttypes.h>

enum { Q, K, V, INPUTS };
enum { OUT, LSE, PICTURE, OUTPUTS };

typedef struct run {
    tensor_file inputs[INPUTS], mask;
    list_file lengths;
    const char *output_paths[OUTPUTS];
    far_type type;
    bool time, report;
    far_optional_int picture_head;
    far_attention attention;
    far_rerope rerope;
    sparse_settings sparse;

    output_file outputs[OUTPUTS];
    runner on;
    job work;
} run;

static const option_spec run_options[] = {
    {"q", "FILE", parse_text, offsetof(run, inputs[Q].path), "queries [batch, heads, queries, dim]"},
    {"k", "FILE", parse_text, offsetof(run, inputs[K].path), "keys [batch, kv_heads, keys, dim]"},
    {"v", "FILE", parse_text, offsetof(run, inputs[V].path), "values [batch, kv_heads, keys, v_dim]"},
    {"kv-lengths", "FILE", parse_text, offsetof(run, lengths.path),
     "integers [batch]: each item's keys; the rest is padding"},
    {"out", "FILE", parse_text, offsetof(run, output_paths[OUT]), "result [batch, heads, queries, v_dim], in Q's type"},
    {"lse", "FILE", parse_text, offsetof(run, output_paths[LSE]), "log-sum-exp [batch, heads, queries], in float32"},
    {"dtype", "f32|f16|bf16", parse_type, offsetof(run, type), "convert the inputs first; bf16 comes back as float32"},
    {"time", NULL, parse_flag, offsetof(run, time), "also time the call, and print the object of `bench --json`"},
    {"report", NULL, parse_flag, offsetof(run, report), "print each head's pattern, attended share and recall"},
    {"picture", "FILE.png", parse_text, offsetof(run, output_paths[PICTURE]), "draw the pairs that one head attends"},
    {"picture-head", "N", parse_count, offsetof(run, picture_head), "that head, counted through the batch (default 0)"},
    {0},
};

static outcome plan_outputs(run *self)
{
    const sparse_settings *sparse = &self->sparse;
    const char *inputs[] = {self->inputs[Q].path, self->inputs[K].path, self->inputs[V].path,
                            sparse->columns.path, sparse->offsets.path, sparse->blocks.path,
                            sparse->pattern_file, self->lengths.path,   self->mask.path};
    for (int i = 0; i < OUTPUTS; i++) {
        const char *path = self->output_paths[i];
        if (!path)
            continue;
        TRY(output_file_plan(&self->outputs[i], path));
        for (size_t input = 0; input < COUNT_OF(inputs); input++)
            if (inputs[input] && output_file_replaces(&self->outputs[i], inputs[input]))
                return REFUSE("the output %s is the same file as the input %s", path, inputs[input]);
        for (int earlier = 0; earlier < i; earlier++)
            if (self->output_paths[earlier] && output_files_collide(&self->outputs[i], &self->outputs[earlier]))
                return REFUSE("the outputs %s and %s are the same file", self->output_paths[earlier], path);
    }
    return DONE;
}

static outcome read_lengths(run *self)
{
    const far_attention *a = &self->attention;
    const int64_t items = a->q.shape[FAR_BATCH];
    if (self->lengths.path && (a->k.shape[FAR_BATCH] != items || a->v.shape[FAR_BATCH] != items))
        return REFUSE("--kv-lengths needs one batch in Q, K and V, not %" PRId64 ", %" PRId64 " and %" PRId64, items,
                      a->k.shape[FAR_BATCH], a->v.shape[FAR_BATCH]);
    return list_file_read_lengths(&self->lengths, &a->k);
}

static outcome read_inputs(run *self)
{
    far_attention *a = &self->attention;
    far_tensor *described[INPUTS] = {&a->q, &a->k, &a->v};
    for (int i = 0; i < INPUTS; i++)
        TRY(tensor_file_read(&self->inputs[i], self->type, described[i]));
    TRY(sparse_settings_load(&self->sparse, &a->q, a));
    TRY(mask_file_read(&self->mask, a));
    TRY(read_lengths(self));
    const job_recipe recipe = {.lengths.given = self->lengths.array.data,
                               .with_lse = self->output_paths[LSE] || self->report};
    self->work = job_describe(&recipe, a);
    return require_patterns_honoured(&self->work);
}

static outcome check_picture(const run *self)
{
    const far_attention *a = &self->attention;
    const int64_t heads = a->q.shape[FAR_BATCH] * a->q.shape[FAR_HEADS];
    if (!self->output_paths[PICTURE])
        return self->picture_head.set ? REFUSE("--picture-head needs --picture") : DONE;
    if (self->picture_head.value >= heads)
        return REFUSE("--picture-head is %" PRId64 ", but the batch has %" PRId64 " heads, counted from 0",
                      self->picture_head.value, heads);
    const int32_t *lengths = self->lengths.array.data;
    const int64_t keys = lengths ? lengths[self->picture_head.value / a->q.shape[FAR_HEADS]] : a->k.shape[FAR_TOKENS];
    if (a->q.shape[FAR_TOKENS] == 0 || keys == 0)
        return REFUSE("--picture has nothing to draw without queries or keys");
    return DONE;
}

static outcome upload_inputs(run *self)
{
    const job *work = &self->work;
    const far_tensor *tensors[INPUTS] = {&work->attention.q, &work->kv.given.k, &work->kv.given.v};
    for (int i = 0; i < INPUTS; i++) {
        TRY(tensor_file_upload(&self->inputs[i], self->on.context, tensors[i]));
        npy_free(&self->inputs[i].array);
    }
    TRY(mask_file_upload(&self->mask, self->on.context, &work->attention));
    TRY(job_store(work, &self->on));
    return sparse_settings_upload(&self->sparse, self->on.context, &self->work.sparse);
}

static npy_type result_type(const run *self)
{
    if (self->type == FAR_NO_TYPE)
        return self->inputs[Q].saved_as;
    return self->type == FAR_F16 ? NPY_FLOAT16 : NPY_FLOAT32;
}

static outcome write_output(run *self, int which, npy_type type, int rank, const far_tensor *tensor)
{
    output_file *file = &self->outputs[which];
    if (!self->output_paths[which])
        return DONE;
    TRY(output_file_open(file));
    TRY(tensor_file_write(file->stream, type, rank, self->on.context, tensor));
    return output_file_close(file);
}

static outcome write_picture(const piece *part, const survey *attended, void *user)
{
    run *self = user;
    output_file *file = &self->outputs[PICTURE];
    const int64_t head = self->picture_head.value - part->index * part->attention.q.shape[FAR_HEADS];
    if (head < 0 || head >= attended->heads)
        return DONE;
    TRY(output_file_open(file));
    TRY(picture_write(file->stream, attended, head));
    return output_file_close(file);
}

/* Comes after the results are written, since the report overwrites them. */
static outcome show_sparsity(run *self)
{
    if (self->output_paths[PICTURE])
        TRY(survey_pieces(&self->work, self->on.context, write_picture, self));
    return self->report ? print_report(&self->work, self->on.context) : DONE;
}

static outcome attend_files(run *self)
{
    TRY(plan_outputs(self));
    TRY(read_inputs(self));
    TRY(check_picture(self));
    TRY(runner_open(&self->on));
    TRY(job_allocate(&self->work, &self->on));
    TRY(upload_inputs(self));

    /* The error is shown but not judged: its bound holds for unit normal inputs only. */
    measurement timed;
    TRY(self->time ? measure("run", &self->work, &self->on, time_carefully, &timed)
                   : job_enqueue(&self->work, &self->on));
    TRY(from_library(far_finish(self->on.context)));

    TRY(write_output(self, OUT, result_type(self), FAR_AXES, &self->work.attention.out));
    TRY(write_output(self, LSE, NPY_FLOAT32, FAR_AXES - 1, &self->work.attention.lse));
    TRY(show_sparsity(self));
    for (int i = 0; i < OUTPUTS; i++)
        TRY(output_file_publish(&self->outputs[i]));
    return self->time ? print_json(&timed, NULL) : DONE;
}

static outcome require(const char *value, const char *name)
{
    return value ? DONE : REFUSE("--%s is missing; see `farattn run --help`", name);
}

static outcome run_main(int argc, char **argv)
{
    run self = {0};
    const option_group groups[] = {
        {"Options", run_options, &self},
        {"Pattern and scores", attention_options, &self.attention},
        {"Mask", mask_options, &self.mask},
        {"ReRoPE, for unrotated Q and K", rerope_options, &self.rerope},
        {"Sparse pattern, which implies --causal", sparse_options, &self.sparse, &self.sparse.given},
        {"Device", runner_options, &self.on.settings},
        {0},
    };
    TRY(parse_options(&run_command, groups, argc, argv));
    TRY(require(self.inputs[Q].path, "q"));
    TRY(require(self.inputs[K].path, "k"));
    TRY(require(self.inputs[V].path, "v"));
    TRY(require(self.output_paths[OUT], "out"));
    TRY(attention_options_agree(&self.attention));
    TRY(sparse_options_agree(&self.sparse, &self.attention));
    TRY(rerope_options_apply(&self.rerope, &self.sparse, &self.attention));

    const outcome result = attend_files(&self);
    for (int i = 0; i < INPUTS; i++)
        npy_free(&self.inputs[i].array);
    for (int i = 0; i < OUTPUTS; i++)
        output_file_discard(&self.outputs[i]);
    npy_free(&self.mask.array);
    npy_free(&self.lengths.array);
    sparse_settings_free(&self.sparse);
    job_free(&self.work);
    runner_close(&self.on);
    return result;
}

const command run_command = {
    .name = "run",
    .summary = "Computes attention over arrays in NumPy's .npy files.",
    .usage = "run --q FILE --k FILE --v FILE --out FILE [OPTION...]",
    .examples =
        "  python3 -c \"import numpy as np; [np.save(x, np.random.randn(1, 4, 4096, 64)) for x in 'qkv']\"\n"
        "  python3 -c \"import numpy as np; np.save('lengths', [3000]); np.save('mask', np.arange(4096) < 3000)\"\n"
        "  echo '[{\"0\": [\"vertical_and_slash\", 100, 300, 1]}]' >p.json\n"
        "  farattn run --q q.npy --k k.npy --v v.npy --out out.npy --causal\n"
        "  farattn run --q q.npy --k k.npy --v v.npy --out out.npy --causal --kv-lengths lengths.npy\n"
        "  farattn run --q q.npy --k k.npy --v v.npy --out out.npy --mask mask.npy --softcap 30 --alibi\n"
        "  farattn run --q q.npy --k k.npy --v v.npy --out out.npy --lse lse.npy --streaming 128,3968\n"
        "  farattn run --q q.npy --k k.npy --v v.npy --out out.npy --causal --rerope 2048 --rope-base 500000\n"
        "  farattn run --q q.npy --k k.npy --v v.npy --out out.npy --vertical-slash 500,700 --report\n"
        "  farattn run --q q.npy --k k.npy --v v.npy --out out.npy --patterns p.json --layer 0 --picture 0.png\n"
        "  farattn run --q q.npy --k k.npy --v v.npy --out /dev/null --dtype bf16 --time\n",
    .main = run_main,
};
