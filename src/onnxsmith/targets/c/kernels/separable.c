#include "separable.h"

#include "tile.h"

enum {
    MOST_ROWS = 120,
    /* Fewer rows than this do not repay reading a product's weights again. */
    FEWEST_ROWS = 24,
    CACHED_WEIGHTS = 64000,
    BATCH_ROWS = 96,
    BORDER_FLOATS = 2048,
};

typedef struct {
    const smith_separable_call *call;
    int64_t lines, tasks;
    int64_t ring;  /* Expanded lines that a thread keeps, or 0 if all were made beforehand. */
    int64_t batch; /* Filtered lines that are projected at once. */
    int64_t *ends; /* For each thread, the line at which its last task ended. */
} separable_job;

/* Multiplies the left rows at `from` into the rows at `to`. */
static void multiply_rows(const smith_gemm_call *call, int64_t from, int64_t to, int64_t rows) {
    const float *table[MOST_ROWS];
    smith_block block = {
        .table = table,
        .taps = 1,
        .depth = call->depth,
        .columns = call->columns,
        .panels = call->weights,
        .panel_stride = call->depth * PANEL,
        .out_stride = call->out_stride,
    };
    for (; rows; rows -= block.rows, from += block.rows, to += block.rows) {
        block.rows = rows > MOST_ROWS ? size_min(MOST_ROWS, rows / 2) : rows;
        for (int64_t r = 0; r < block.rows; r++)
            table[r] = (const float *)call->left + (from + r) * call->left_strides[1];
        block.out = call->out + to * call->out_stride;
        block.epilogue = smith_epilogue_at(&call->epilogue, to, 0);
        smith_multiply_block(&block);
        smith_finish_block(&call->epilogue, to, block.rows, 0, call->columns);
    }
}

/* Filters one line into the rows at `to`. `follows` if this thread has just done the one above. */
static void filter_line(const separable_job *job, int64_t line, int64_t to, bool follows,
                        int thread) {
    const smith_depthwise_call *filter = &job->call->filter;
    const smith_window *window = &filter->window;
    const int64_t height = window->input[1], width = window->input[2];
    const smith_pixel pixel = {line / window->output[1], {0, line % window->output[1], 0}};
    const int64_t top = smith_source(window, &pixel, 1, 0), base = thread * job->ring;
    const int64_t kept = follows && pixel.at[1] ? size_max(job->ring - window->strides[1], 0) : 0;
    for (int64_t y = size_max(top + kept, 0); y < size_min(top + job->ring, height); y++)
        multiply_rows(&job->call->expand, (pixel.image * height + y) * width,
                      (base + y % job->ring) * width, width);

    const float *sources[SMITH_MOST_LINES];
    for (int64_t tap = 0; tap < window->kernel[1]; tap++) {
        sources[tap] = smith_line(window, filter->input, &pixel, 0, tap);
        if (!job->ring || !sources[tap]) continue;
        const int64_t place = base + smith_source(window, &pixel, 1, tap) % job->ring;
        sources[tap] = filter->input + place * width * window->channels;
    }
    smith_depthwise_line(filter, sources, 0, window->output[2], to);
}

/* The lines where two bands meet pass between cores. Asked for at once, they come in the time of a few. */
static void fetch_border(const separable_job *job, int64_t own, int64_t other) {
    const smith_separable_call *call = job->call;
    const smith_window *window = &call->filter.window;
    const int64_t read = window->input[2] * window->pitch;
    const int64_t written = window->output[2] * call->project.out_stride;
    if (job->ring || !call->project.out || window->input[1] != window->output[1]) return;
    if (other < 0 || other >= job->lines || read + written > BORDER_FLOATS) return;
    for (int64_t at = 0; at < read; at += CACHE_LINE / 4)
        __builtin_prefetch(call->filter.input + other * read + at);
    for (int64_t at = 0; at < written; at += CACHE_LINE / 4)
        smith_fetch_to_write(call->project.out + own * written + at);
}

static void run_band(const void *shared, int64_t task, int thread) {
    const separable_job *job = shared;
    const smith_gemm_call *project = &job->call->project;
    const int64_t width = job->call->filter.window.output[2];
    const int64_t first = size_ceil(job->lines * task, job->tasks);
    const int64_t end = size_ceil(job->lines * (task + 1), job->tasks);
    fetch_border(job, first, first - 1);
    fetch_border(job, end - 1, end);
    bool follows = job->ring && job->ends[thread] == first;
    for (int64_t line = first, count; line < end; line += count) {
        count = size_ceil(end - line, size_ceil(end - line, job->batch));
        const int64_t place = project->out ? thread * job->batch : line;
        for (int64_t i = 0; i < count; i++, follows = true)
            filter_line(job, line + i, (place + i) * width, follows, thread);
        if (project->out) multiply_rows(project, place * width, line * width, count * width);
    }
    if (job->ring) job->ends[thread] = end;
}

void smith_separable(smith_context *context, const smith_separable_call *call) {
    const smith_window *window = &call->filter.window;
    const smith_gemm_call *expand = &call->expand, *project = &call->project;
    const int64_t width = window->output[2], lines = window->images * window->output[1];
    const int64_t reach = (window->kernel[1] - 1) * window->dilations[1] + 1;
    const int64_t projecting = project->depth * project->columns;
    const int64_t expanding = expand->depth * expand->columns;
    /* Any thread may steal a band, so each needs scratch. Bands begin by expanding lines again. */
    const int64_t share = lines / context->threads;
    const bool bands = share >= 4 && share * width >= FEWEST_ROWS && projecting <= CACHED_WEIGHTS;
    const bool ring = bands && expand->out && window->input[2] >= FEWEST_ROWS &&
                      window->images * window->input[1] >= 4 * reach * context->threads &&
                      expanding + projecting <= CACHED_WEIGHTS;
    if (expand->out && !ring) smith_gemm(context, expand);
    if (!bands) {
        smith_depthwise(context, &call->filter);
        if (project->out) smith_gemm(context, project);
        return;
    }

    const int64_t filtering = (3 + call->filter.share) * window->channels * smith_volume(window->kernel);
    const double cycles = ((double)lines * width * (filtering + projecting) +
                           (double)expand->rows * expanding * ring) / (2 * LANES);
    const int threads = smith_threads_for_bands(context, cycles);
    int64_t ends[context->threads];
    for (int thread = 0; thread < context->threads; thread++) ends[thread] = -1;
    const int64_t batch = size_min(size_ceil(BATCH_ROWS, width), share);
    const int64_t each = threads > 1 && cycles > 1e5 * threads ? size_min(share / batch, 8) : 1;
    const separable_job job = {call, lines, threads * each, ring ? reach : 0, batch, ends};
    smith_parallel(context, run_band, &job, job.tasks);
}
