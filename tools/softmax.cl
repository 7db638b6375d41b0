/* The softmax between the two products of the unfused baseline. */

#define MAX_GROUP 256

/* The largest of the work-group's values, or their sum. */
float reduce(local float *parts, float value, bool is_sum)
{
    const uint own = get_local_id(0);
    parts[own] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint left = get_local_size(0), upper = (left + 1) / 2; left > 1; left = upper, upper = (left + 1) / 2) {
        if (own + upper < left)
            parts[own] = is_sum ? parts[own] + parts[own + upper] : fmax(parts[own], parts[own + upper]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    value = parts[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}

/* A work-group turns a row of scores into weights. Query i sees the keys before end + i that are sinks, or at least
 * start + i. */
kernel void softmax(global float *scores, long keys, float scale, long first_row, long queries, long start, long end,
                    long sinks)
{
    local float parts[MAX_GROUP];
    global float *row = scores + get_group_id(0) * keys;
    const long query = (first_row + get_group_id(0)) % queries, step = get_local_size(0);
    start += query;
    end = min(end + query, keys);

    float largest = -INFINITY;
    for (long key = get_local_id(0); key < end; key += step)
        if (key >= start || key < sinks)
            largest = fmax(largest, scale * row[key]);
    largest = reduce(parts, largest, false);

    float sum = 0;
    for (long key = get_local_id(0); key < keys; key += step) {
        row[key] = key < end && (key >= start || key < sinks) ? exp(scale * row[key] - largest) : 0;
        sum += row[key];
    }
    sum = reduce(parts, sum, true);

    const float inverse = sum > 0 ? 1 / sum : 0;
    for (long key = get_local_id(0); key < end; key += step)
        row[key] *= inverse;
}
