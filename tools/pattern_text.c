#include "pattern_text.h"

#include "choices.h"

#include <farattn/rope.h>
#include <inttypes.h>
#include <stdio.h>

static void print_band(const far_attention *a)
{
    if (a->window.set)
        printf("window %" PRId64, a->window.value);
    else
        fputs(a->causal ? "causal" : a->window_left.set || a->window_right.set ? "window" : "full", stdout);
    if (a->window_left.set)
        printf(", %" PRId64 " left", a->window_left.value);
    if (a->window_right.set)
        printf(", %" PRId64 " right", a->window_right.value);
    if (a->sinks)
        printf(", %" PRId64 " sinks", a->sinks);
    if (a->rerope)
        printf(", ReRoPE %" PRId64, a->rerope->window);
    if (a->softcap != 0)
        printf(", softcap %g", a->softcap);
    if (a->alibi.max_bias != 0)
        fputs(", ALiBi", stdout);
    if (a->dropout.rate != 0)
        printf(", dropout %g", a->dropout.rate);
}

static void print_sparse(const far_pattern *pattern)
{
    fputs(far_pattern_name(pattern->kind), stdout);
    if (pattern->kind == FAR_STREAMING)
        printf(" %" PRId64 ",%" PRId64, pattern->sinks, pattern->window);
    if (pattern->columns || pattern->offsets)
        printf(" %" PRId64 ",%" PRId64, pattern->columns, pattern->offsets);
    if (pattern->blocks)
        printf(" %" PRId64, pattern->blocks);
    if (pattern->dense_rows)
        printf(", %" PRId64 " dense rows", pattern->dense_rows);
    if (pattern->block_size)
        printf(", blocks of %" PRId64, pattern->block_size);
    if (pattern->force_diagonal)
        fputs(", forced diagonal", stdout);
    if (pattern->exact)
        fputs(", exact", stdout);
}

void print_head_pattern(const far_attention *attention, int64_t head)
{
    if (attention->sparse)
        print_sparse(pattern_of_head(attention->sparse, head));
    else
        print_band(attention);
}
