/* `farattn bench --sweep`. Each case compiles kernels of its own, so nearly all are only listed. */
#include "support/tool.h"

#include <math.h>
#include <stdlib.h>

static const char *listing(const char *options)
{
    enter_new_folder();
    const process ended = tool_on_device(format("bench --sweep --list %s", options));
    expect_success(ended);
    return ended.output;
}

/* Listing puts each case through bench's checks of its options. */
START_TEST(cases_are_valid_and_reach_every_option)
{
    static const char *const wanted[] = {"--dtype f32",
                                         "--dtype bf16",
                                         "--dim 40",
                                         "--dim 576",
                                         "--keys 1 ",
                                         "--queries 1 ",
                                         "q8_0",
                                         "q4_0",
                                         "e4m3",
                                         "e5m2",
                                         "vllm",
                                         "--token-major",
                                         "--v-in-k",
                                         "--ragged",
                                         "--streaming",
                                         "--window-left",
                                         "--softcap",
                                         "--alibi",
                                         "--dropout",
                                         "--rerope",
                                         "--dilated",
                                         "--vertical-slash",
                                         "--block-sparse",
                                         "key-scores",
                                         "merged-stages",
                                         "stream-cache",
                                         "--device-budget",
                                         "--snap-keep",
                                         "rotate",
                                         "write",
                                         "--batch-invariant",
                                         "--sink-logits",
                                         "--position-ids",
                                         "--exact-lines",
                                         "--force-diagonal",
                                         "--forced-offsets",
                                         "--q-offset"};
    const char *cases = listing("--count 1000");
    for (int i = 0; i < COUNT(wanted); i++)
        expect_contains(cases, wanted[i]);
}
END_TEST

START_TEST(cases_follow_from_the_seed_and_parts_share_them)
{
    const char *first = listing("--seed 7 --count 2 --part 1/2"), *second = listing("--seed 7 --count 2 --part 2/2");
    ck_assert_str_eq(listing("--seed 7 --count 2"), format("%s%s", first, second));
    ck_assert_str_ne(listing("--seed 8 --count 1"), first);
}
END_TEST

START_TEST(the_worst_case_runs_again_from_its_line)
{
    enter_new_folder();
    const process ended = tool_on_device("bench --sweep --seed 35 --count 1 --gflop 1");
    expect_success(ended);
    expect_contains(ended.output, "TFLOP/s");
    const char *worst = strstr(ended.output, "of 1 over their limit\n");
    ck_assert_ptr_nonnull(worst);
    const double ratio = strtod(strchr(worst, '\n'), NULL);
    ck_assert(ratio > 0 && isfinite(ratio));
    const char *options = strstr(worst, "--dtype");
    ck_assert_ptr_nonnull(options);
    ck_assert_double_gt(json_figure(bench_json(format("%.*s", (int)strcspn(options, "\n"), options)), "ms"), 0);
}
END_TEST

static const bad_command bad_commands[] = {
    {"--count 3", "need --sweep"},
    {"--sweep causal-4k", "draws its own"},
    {"--sweep --dtype f32", "draws its own"},
    {"--sweep --count 3 --seconds 3", "one of them"},
    {"--sweep --part 3/2", "I/N"},
    {"--sweep --build-only", "--cache"},
    {"--through key-scores --causal", "--streaming"},
    {"--through kv-cache --alibi", "no option for the attention"},
    {"--through rotate --projections", "one of them"},
    {"--snap-keep 100", "--through kv-cache"},
    {"--token-major --structured", "structured"},
};

START_TEST(bad_options_are_refused)
{
    enter_new_folder();
    expect_error(format("bench %s", bad_commands[_i].arguments), 2, bad_commands[_i].cause);
}
END_TEST

SUITE("sweep")
{
    add_test(suite, cases_are_valid_and_reach_every_option);
    add_test(suite, cases_follow_from_the_seed_and_parts_share_them);
    add_test(suite, the_worst_case_runs_again_from_its_line);
    add_rows(suite, bad_options_are_refused, COUNT(bad_commands));
}
