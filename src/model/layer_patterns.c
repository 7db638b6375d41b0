/* From a file's entries and the global options to the patterns of one layer. */
#include "model/head_entry.h"
#include "model/pattern_file.h"
#include "runtime/error.h"

#include <inttypes.h>
#include <math.h>

enum { DEFAULT_SINKS = 128, DEFAULT_WINDOW = 3968, TRI_SHAPE_ROWS = 100 };

static int64_t int_or(far_optional_int option, int64_t fallback)
{
    return option.set || option.value != 0 ? option.value : fallback;
}

static double ratio_of(const far_pattern_options *options)
{
    return options->ratio.set || options->ratio.value != 0 ? options->ratio.value : 1;
}

static far_status check_options(const far_pattern_options *options)
{
    FAR_REQUIRE(isfinite(ratio_of(options)) && ratio_of(options) > 0, "ratio is %g, but must be positive and finite",
                ratio_of(options));
    FAR_REQUIRE(options->starting_layer >= 0, "starting_layer is %" PRId64 ", but must not be negative",
                options->starting_layer);
    FAR_REQUIRE(options->sinks.value >= 0 && options->window.value >= 0,
                "sinks and window are %" PRId64 " and %" PRId64 ", but must not be negative", options->sinks.value,
                options->window.value);
    return FAR_OK;
}

static far_status check_heads(const far_pattern_file *file, int64_t layer, int64_t heads)
{
    const int64_t listed = far_pattern_file_heads(file, layer);
    FAR_REQUIRE(listed <= heads, "%s: layer %" PRId64 ", head %" PRId64 ": the model's last head is %" PRId64,
                file->name, layer, listed - 1, heads - 1);
    return FAR_OK;
}

static int64_t scaled(int64_t budget, double ratio) { return (int64_t)fmin((double)budget * ratio, FAR_MAX_TOKENS); }

static far_pattern streaming(const far_pattern_options *options, int64_t dense_rows)
{
    return (far_pattern){FAR_STREAMING, .sinks = int_or(options->sinks, DEFAULT_SINKS),
                         .window = int_or(options->window, DEFAULT_WINDOW), .dense_rows = dense_rows};
}

static far_pattern head_pattern(far_head_entry entry, const far_pattern_options *options)
{
    entry.vertical = scaled(entry.vertical, ratio_of(options));
    entry.slash = scaled(entry.slash, ratio_of(options));
    if (options->dilated_1)
        return (far_pattern){FAR_DILATED_1};
    if (options->dilated_2)
        return (far_pattern){FAR_DILATED_2};
    if (options->dense)
        return (far_pattern){FAR_DENSE};
    if (options->streaming)
        return streaming(options, 0);
    if (options->static_lines)
        return (far_pattern){FAR_VERTICAL_SLASH, .columns = entry.vertical, .offsets = entry.slash,
                             .forced_offsets = FAR_SET(FAR_FEW_FORCED_OFFSETS)};
    if (options->vertical_slash)
        entry.kind = FAR_VERTICAL_SLASH;
    else if (options->tri_shape)
        return streaming(options, TRI_SHAPE_ROWS);
    return far_entry_pattern(&entry);
}

far_status far_layer_patterns(const far_pattern_file *file, int64_t layer, int64_t heads,
                              const far_pattern_options *options, far_pattern *patterns)
{
    static const far_pattern_options defaults;
    if (!options)
        options = &defaults;
    FAR_REQUIRE(file && patterns, "file and patterns must not be NULL");
    FAR_REQUIRE(heads >= 1 && heads <= FAR_MAX_FILE_INDEX + 1, "heads is %" PRId64 ", but must be from 1 to %d", heads,
                FAR_MAX_FILE_INDEX + 1);
    FAR_TRY(check_options(options));
    FAR_TRY(far_pattern_file_check_layer(file, layer));
    FAR_TRY(check_heads(file, layer, heads));

    for (int64_t head = 0; head < heads; head++) {
        far_head_entry entry;
        FAR_TRY(far_pattern_file_get(file, layer, head, &entry));
        patterns[head] = layer < options->starting_layer ? (far_pattern){FAR_DENSE} : head_pattern(entry, options);
    }
    return FAR_OK;
}
