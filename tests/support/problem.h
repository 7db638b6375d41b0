/* A table row that describes an attention call, and the seeded tensors that are made from it. */
#ifndef TESTS_PROBLEM_H
#define TESTS_PROBLEM_H

#include "lists.h"
#include "rotary.h"

#include <farattn/sequences.h>
#include <farattn/stages.h>
#include <sparse.h>

#define OR_DEFAULT(field, fallback) ((field) = (field) ? (field) : (fallback))

typedef enum input_values {
    UNIT_NORMAL,
    RAMP,             /* Q = K = 0 and V[j] = j + 1: a row is the mean of j + 1 over the keys that it sees */
    FLAT,             /* Q = K = 0 and V = 1 */
    CREEPING_LOGITS,  /* the maximum rises in every tile, by less than a lazy rescaling would notice */
    RISING_LOGITS,    /* it rises in every tile by more than f16 can span */
    JUMPING_LOGITS,   /* a few keys each top all before them by hundreds */
    FALLING_LOGITS,   /* the first key tops all others by hundreds */
    SUNKEN_LOGITS,    /* all are hundreds below zero */
    OUTLIER_CHANNELS, /* a few dims are many times the rest, as in real activations */
} input_values;

/* The start of a pattern's initializer. */
#define STREAMING(sink_count, width) FAR_STREAMING, .sinks = (sink_count), .window = (width)
#define ESTIMATED(column_count, offset_count) FAR_VERTICAL_SLASH, .columns = (column_count), .offsets = (offset_count)
#define SELECTED(block_count) FAR_BLOCK_SPARSE, .blocks = (block_count)

enum { MAX_PATTERNS = 8 };

/* The heads take the patterns in turn. A case without any is not sparse. */
typedef struct sparse_case {
    far_pattern patterns[MAX_PATTERNS];
    list_recipe columns, offsets, blocks;
    int pattern_count; /* needed only if the last pattern is dense */
    bool as_mask;      /* gives the blocks as a mask */
} sparse_case;

/* A case without a window has no ReRoPE. */
typedef struct rerope_case {
    int64_t window;
    positions_case q_positions, k_positions;
    far_rope rope;
    tables_case tables;
    double leak;
    int64_t log_n_length;
    bool prepared; /* gives distant pairs, which have nothing in common with the near ones */
    array_layout distant_layout;
} rerope_case;

/* Where a bias is -inf, or a mask false. */
typedef enum hidden_keys {
    NO_KEYS,
    SOME_KEYS,
    FIRST_HALF,
    SOME_ROWS,
    SOME_HEADS,
    SOME_CELLS, /* of 64 queries by 64 keys, at random; in half of all cells, one corner differs from the rest */
    LATER_KEYS, /* as `causal` hides them */
    LAST_KEYS,  /* more of them in each batch item */
    SPAN,
    ALL_BUT_SPAN,
} hidden_keys;

/* A bias, a mask or a number for each head. A case without a type has none. */
typedef struct bias_case {
    far_type type;
    hidden_keys hidden;
    bool shared[FAR_AXES]; /* the axes of length 1 */
    array_layout layout;
    int64_t span[2];  /* its first key, and its end */
    int64_t short_by; /* columns fewer than the keys */
    bool is_plain;    /* 0 wherever it hides nothing */
    float hiding;     /* in place of -inf */
} bias_case;

typedef struct ids_case {
    enum {
        NO_SEQUENCE_IDS,
        DOCUMENTS,   /* of `length` keys; they start elsewhere in each batch item */
        EXTREME_IDS, /* at random, the least and the greatest among them; some queries have an id that no key has */
    } style;
    int64_t length;
    bool is_shared; /* by the batch */
    array_layout layout;
} ids_case;

/* Compiling is most of what a test costs on a CPU, so a case with a rare kernel may be kept to fewer paths. */
typedef enum case_reach {
    EVERY_PATH,
    FAST_PATHS,     /* on a CPU, the cpu path alone */
    PORTABLE_PATHS, /* on any device, generic and cpu alone */
    GPU_PATHS,      /* on a CPU, none */
    TENSOR_CORE_PATHS,
    NO_PATHS,
} case_reach;

/* What is left out is 1 batch item, 2 heads with a KV head each, dim 64, f16, PADDED and UNIT_NORMAL. Each new mix of
 * types, dims and layouts costs a kernel build on every path, while lengths, heads and options cost nothing. */
typedef struct test_case {
    const char *name;
    int64_t queries, keys;
    far_attention options; /* without tensors */
    int64_t batch, heads, kv_heads, dim, v_dim;

    far_type type; /* of each tensor that has none of its own */
    array_layout layout;
    struct operand {
        far_type type;
        array_layout layout;
        float gain;         /* multiplies the values */
    } q, k, v, out, matrix; /* only a matrix with a type of its own is made */
    bool packed_qkv;        /* all three in one buffer, [batch, tokens, heads + 2 kv_heads, dim] */
    bool v_in_k;            /* V is the first v_dim of K */
    bool without_lse;
    input_values values;

    sparse_case sparse;
    rerope_case rerope;
    bias_case bias, mask, prefix, slopes, sink_logits;
    ids_case ids;

    int repeats; /* further runs, which must give the same bits */
    case_reach reach;
} test_case;

typedef struct test_problem {
    test_case spec; /* with the defaults filled in */
    test_array q, k, v, out, lse;
    test_array columns, offsets, blocks; /* given, or for choose_and_judge() to fill; nameless if no head has any */
    test_array distant_q, distant_k;     /* these and the next are nameless unless the case has them */
    test_array bias, mask, prefix, q_ids, k_ids, slopes, sink_logits, matrix;
    test_positions q_positions, k_positions;
    test_rope rope;
    far_attention call;
    int64_t item;         /* of a batch that it is a sequence of */
    double effort;        /* its share of the time that the reference may take, at first 1 */
    bool decoded_exactly; /* quantised K and V add nothing to the bound */
} test_problem;

/* The values follow from the case's name and FARATTN_TEST_SEED. */
test_problem problem_create(test_case spec);

/* The steps of that which a batch of sequences takes too. The last needs a case with its defaults. */
test_case case_with_defaults(test_case spec);
far_sparse patterns_of(const test_case *spec);

/* Parts of the problem, as the reference takes them. */
reference_stage stage_of(const test_problem *problem, int64_t batch, int64_t head, int64_t query);
reference_head head_of(const test_problem *problem, int64_t batch, int64_t head);
reference_list list_of(const test_array *lists, int64_t batch, int64_t head, int64_t row);

/* The call as a stage that does not finish. */
far_attention without_outputs(far_attention call);

/* A state of the problem's shape, with NaN in and around its tensors. */
typedef struct test_state {
    test_array m, l, o;
    far_state state;
} test_state;

test_state state_create(const test_problem *problem, array_layout layout);
test_array scores_create(const test_problem *problem, array_layout layout);

/* Fills `values` with unit normal numbers, without sending them to the device. */
void fill_normal(const test_array *array, const char *seed);

/* An array of such numbers, on the device. */
test_array normal_array(const char *name, far_type type, const int64_t shape[FAR_AXES], array_layout layout,
                        const char *seed);

/* Whether a path computes with what a quantised type stores, not with that rounded to f16. */
bool path_decodes_exactly(far_path path);

/* Whether a path is documented to take far_attend() or far_stages_append(), and far_stages_scores(). */
bool path_takes_attention(far_path path, const far_attention *call);
bool path_takes_scores(far_path path, const far_attention *call);

#endif
