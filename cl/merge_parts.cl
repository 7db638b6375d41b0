/* Ends the rows of a split launch, for the kernels that do not do it themselves. ROW_THREADS work-items a row. */
KERNEL merge_parts(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const uint row = work_item(&j) / ROW_THREADS, token = row / j.grid.heads;
    place at = {token / j.grid.queries, row % j.grid.heads, token % j.grid.queries};
    at.live = token < (j.is_planned ? plan_of(&j)->split_tokens : j.grid.batches * j.grid.queries);
    if (j.is_planned && at.live) {
        const int2 listed = ((global const int2 *)in_plan(&j, plan_of(&j)->split_list))[token];
        at.batch = listed.x;
        at.token = listed.y;
    }
    merge_row(&j, at);
}
