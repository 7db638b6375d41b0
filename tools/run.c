#include "attention_options.h"
#include "commands.h"
#include "measurement.h"
#include "output_file.h"
#include "tensor_file.h"

enum { Q, K, V, INPUTS };
enum { OUT, LSE, OUTPUTS };

typedef struct run {
    tensor_file inputs[INPUTS];
    const char *output_paths[OUTPUTS];
    far_type type;
    bool time;
    far_attention attention;

    output_file outputs[OUTPUTS];
    runner on;
    job work;
} run;

static const option_spec run_options[] = {
    {"q", "FILE", parse_text, offsetof(run, inputs[Q].path), "queries [batch, heads, queries, dim]"},
    {"k", "FILE", parse_text, offsetof(run, inputs[K].path), "keys [batch, kv_heads, keys, dim]"},
    {"v", "FILE", parse_text, offsetof(run, inputs[V].path), "values [batch, kv_heads, keys, v_dim]"},
    {"out", "FILE", parse_text, offsetof(run, output_paths[OUT]), "result [batch, heads, queries, v_dim], in Q's type"},
    {"lse", "FILE", parse_text, offsetof(run, output_paths[LSE]), "log-sum-exp [batch, heads, queries], in float32"},
    {"dtype", "f32|f16|bf16", parse_type, offsetof(run, type), "convert the inputs first; bf16 comes back as float32"},
    {"time", NULL, parse_flag, offsetof(run, time), "also time the call, and print the object of `bench --json`"},
    {0},
};

static outcome plan_outputs(run *self)
{
    for (int i = 0; i < OUTPUTS; i++) {
        const char *path = self->output_paths[i];
        if (!path)
            continue;
        TRY(output_file_plan(&self->outputs[i], path));
        for (int input = 0; input < INPUTS; input++)
            if (output_file_replaces(&self->outputs[i], self->inputs[input].path))
                return REFUSE("the output %s is the same file as the input %s", path, self->inputs[input].path);
        for (int earlier = 0; earlier < i; earlier++)
            if (self->output_paths[earlier] && output_files_collide(&self->outputs[i], &self->outputs[earlier]))
                return REFUSE("the outputs %s and %s are the same file", self->output_paths[earlier], path);
    }
    return DONE;
}

static outcome read_inputs(run *self)
{
    far_attention *a = &self->attention;
    far_tensor *described[INPUTS] = {&a->q, &a->k, &a->v};
    for (int i = 0; i < INPUTS; i++)
        TRY(tensor_file_read(&self->inputs[i], self->type, described[i]));
    self->work = job_describe(ONE_CALL, a, self->output_paths[LSE] != NULL);
    return DONE;
}

static outcome upload_inputs(run *self)
{
    const far_attention *a = &self->work.attention;
    const far_tensor *tensors[INPUTS] = {&a->q, &a->k, &a->v};
    for (int i = 0; i < INPUTS; i++) {
        TRY(tensor_file_upload(&self->inputs[i], self->on.context, tensors[i]));
        npy_free(&self->inputs[i].array);
    }
    return DONE;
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

static outcome attend_files(run *self)
{
    TRY(plan_outputs(self));
    TRY(read_inputs(self));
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
    for (int i = 0; i < OUTPUTS; i++)
        TRY(output_file_publish(&self->outputs[i]));
    return self->time ? print_json(&timed) : DONE;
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
        {"Pattern", attention_options, &self.attention},
        {"Device", runner_options, &self.on.settings},
        {0},
    };
    TRY(parse_options(&run_command, groups, argc, argv));
    TRY(require(self.inputs[Q].path, "q"));
    TRY(require(self.inputs[K].path, "k"));
    TRY(require(self.inputs[V].path, "v"));
    TRY(require(self.output_paths[OUT], "out"));
    TRY(attention_options_agree(&self.attention));

    const outcome result = attend_files(&self);
    for (int i = 0; i < INPUTS; i++)
        npy_free(&self.inputs[i].array);
    for (int i = 0; i < OUTPUTS; i++)
        output_file_discard(&self.outputs[i]);
    job_free(&self.work);
    runner_close(&self.on);
    return result;
}

const command run_command = {
    .name = "run",
    .summary = "Computes attention over arrays in NumPy's .npy files.",
    .usage = "run --q FILE --k FILE --v FILE --out FILE [OPTION...]",
    .examples = "  farattn run --q q.npy --k k.npy --v v.npy --out out.npy --causal\n"
                "  farattn run --q q.npy --k k.npy --v v.npy --out out.npy --lse lse.npy --streaming 128,3968\n"
                "  farattn run --q q.npy --k k.npy --v v.npy --out /dev/null --dtype bf16 --time\n",
    .main = run_main,
};
