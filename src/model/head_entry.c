#include "model/head_entry.h"

#include "model/whole_file.h"
#include "runtime/error.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { TYPE, VERTICAL, SLASH, SCORE, FIELDS };
enum { KEPT_BLOCKS = 100, TYPE_COUNT = 3 };

static const struct {
    far_pattern_kind kind;
    const char *name;
} types[TYPE_COUNT] = {
    {FAR_VERTICAL_SLASH, "vertical_and_slash"},
    {FAR_STREAMING, "stream_llm"},
    {FAR_BLOCK_SPARSE, "block_sparse"},
};

const far_head_entry far_default_entry = {FAR_VERTICAL_SLASH, 1000, 6096, 1};

static far_status read_type(const char *name, far_pattern_kind *kind)
{
    for (int i = 0; i < TYPE_COUNT; i++)
        if (strcmp(name, types[i].name) == 0) {
            *kind = types[i].kind;
            return FAR_OK;
        }
    return FAR_FAIL(FAR_INVALID, "the type is \"%s\", but must be %s, %s or %s", far_excerpt_of(name).text,
                    types[0].name, types[1].name, types[2].name);
}

static const char *type_name(far_pattern_kind kind)
{
    for (int i = 0; i < TYPE_COUNT; i++)
        if (types[i].kind == kind)
            return types[i].name;
    return NULL;
}

static far_status check_budgets(double vertical, double slash)
{
    const double budgets[] = {vertical, slash};
    for (int i = 0; i < 2; i++)
        FAR_REQUIRE(budgets[i] >= 0 && budgets[i] <= FAR_MAX_TOKENS && budgets[i] == floor(budgets[i]),
                    "the %s budget is %.15g, but must be a whole number from 0 to %" PRId64, i ? "slash" : "vertical",
                    budgets[i], FAR_MAX_TOKENS);
    return FAR_OK;
}

far_status far_entry_read(const json_t *json, far_head_entry *entry)
{
    const json_t *type = json_array_get(json, TYPE), *score = json_array_get(json, SCORE);
    const json_t *vertical = json_array_get(json, VERTICAL), *slash = json_array_get(json, SLASH);
    FAR_REQUIRE(json_array_size(json) == FIELDS && json_is_string(type) && json_is_number(vertical) &&
                    json_is_number(slash) && json_is_number(score),
                "the entry must be a string and three numbers: [type, vertical, slash, score]");
    FAR_TRY(check_budgets(json_number_value(vertical), json_number_value(slash)));
    FAR_TRY(read_type(json_string_value(type), &entry->kind));
    entry->vertical = (int64_t)json_number_value(vertical);
    entry->slash = (int64_t)json_number_value(slash);
    entry->score = json_number_value(score);
    return FAR_OK;
}

/* Counts are saved as integers, as MInference saves them. */
static json_t *write_score(double score)
{
    return score == floor(score) && fabs(score) < 0x1p53 ? json_integer((json_int_t)score) : json_real(score);
}

far_status far_entry_write(const far_head_entry *entry, json_t **json)
{
    const char *type = type_name(entry->kind);
    FAR_REQUIRE(type, "the kind is %d, but a file holds only vertical-slash, streaming and block-sparse", entry->kind);
    FAR_TRY(check_budgets((double)entry->vertical, (double)entry->slash));
    FAR_REQUIRE(isfinite(entry->score), "the score is %g, but must be finite", entry->score);
    *json = json_pack("[sIIo]", type, (json_int_t)entry->vertical, (json_int_t)entry->slash, write_score(entry->score));
    return *json ? FAR_OK : FAR_NO_HOST_MEMORY();
}

far_status far_entry_normalize(json_t *json)
{
    far_head_entry entry;
    FAR_TRY(far_entry_read(json, &entry));
    if (json_array_set_new(json, VERTICAL, json_integer(entry.vertical)) != 0 ||
        json_array_set_new(json, SLASH, json_integer(entry.slash)) != 0)
        return FAR_NO_HOST_MEMORY();
    return FAR_OK;
}

far_pattern far_entry_pattern(const far_head_entry *entry)
{
    if (entry->kind == FAR_STREAMING)
        return (far_pattern){FAR_STREAMING, .sinks = entry->vertical, .window = entry->slash};
    if (entry->kind == FAR_BLOCK_SPARSE)
        return (far_pattern){FAR_BLOCK_SPARSE, .blocks = KEPT_BLOCKS};
    return (far_pattern){FAR_VERTICAL_SLASH, .columns = entry->vertical, .offsets = entry->slash};
}
