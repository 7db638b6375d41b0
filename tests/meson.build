# The suite NAME is in test_NAME.c; support/suite.h shows how to write one. The slowest come first.
suites = [
  'dims',
  'stages',
  'sparse_variants',
  'rerope',
  'batch_patterns',
  'quantised',
  'ragged',
  'serving',
  'decode',
  'options',
  'matrix',
  'bias',
  'rotation',
  'rerope_edges',
  'lines',
  'blocks',
  'estimates',
  'heads',
  'search',
  'search_tool',
  'layer',
  'layer_calls',
  'stream_cache',
  'kv_cache',
  'kv_cache_calls',
  'bad_caches',
  'tuning',
  'numerics',
  'layouts',
  'lengths',
  'masks',
  'faults',
  'model_faults',
  'fallback',
  'watchdog',
  'large',
  'calls',
  'queues',
  'threads',
  'properties',
  'cache',
  'contexts',
  'answers',
  'rotation_answers',
  'golden',
  'onnx',
  'bad_input',
  'bad_patterns',
  'bad_positions',
  'bad_ids',
  'bad_options',
  'kv_write',
  'bad_writes',
  'kv_select',
  'linear',
  'norms',
  'bad_sequences',
  'bad_lists',
  'reference',
  'dropout',
  'patterns',
  'tensors',
  'convert',
  'tool',
  'tool_sparse',
  'tool_serving',
  'sweep',
  'tool_scores',
]

# These files build too many kernels for one process, so each holds several suites.
parts = {
  'dims': ['small_dims', 'usual_dims', 'large_dims'],
  'stages': ['stages', 'score_dims', 'score_layouts', 'sparse_stages', 'rerope_stages', 'biased_stages', 'option_stages'],
  'sparse_variants': ['sparse_f16', 'sparse_bf16', 'sparse_dims', 'sparse_layouts'],
  'rerope': ['rerope', 'rerope_decode', 'rerope_positions', 'rerope_rotations', 'rerope_types', 'rerope_layouts'],
  'batch_patterns': ['sparse_batches', 'rerope_batches'],
  'quantised': ['quantised', 'quantised_pages'],
  'ragged': ['ragged', 'pages', 'page_sizes'],
  'serving': ['invariance', 'steps'],
  'options': ['options', 'option_steps', 'option_masks', 'option_patterns', 'option_batches', 'option_types'],
  'matrix': ['matrix', 'matrix_patterns', 'matrix_batches'],
  'bias': ['bias', 'bias_types', 'bias_layouts', 'bias_rerope'],
  'rotation': ['rotation_shapes', 'rotation_layouts', 'rotation_types', 'rotation_angles', 'rotation_tables', 'copies'],
  'tuning': ['candidates', 'tuning'],
  'layer': ['layer', 'layer_caches'],
  'faults': ['faults', 'dense_faults', 'sparse_faults'],
  'model_faults': ['cache_faults', 'layer_faults', 'search_faults'],
  'fallback': ['fallback', 'sparse_rungs', 'option_rungs'],
  'watchdog': ['watchdog', 'watchdog_patterns', 'watchdog_batches'],
  'large': ['large', 'large_options', 'large_operations', 'large_patterns'],
  'calls': ['calls', 'sparse_calls', 'batch_calls', 'option_calls'],
  'properties': ['cutting', 'covering'],
  'kv_cache': ['kv_cache', 'kv_cache_types', 'kv_cache_options'],
}

# These restart the program under another driver or a small stack, which a sanitized build does not survive, or measure
# the allocator, which it replaces.
driver_suites = ['races', 'limits', 'memory']

sources = files(
  'support/array.c',
  'support/batch.c',
  'support/batch_harness.c',
  'support/choices.c',
  'support/conversation.c',
  'support/elements.c',
  'support/harness.c',
  'support/judge.c',
  'support/lifetime.c',
  'support/lists.c',
  'support/main.c',
  'support/masks.c',
  'support/model.c',
  'support/problem.c',
  'support/process.c',
  'support/random.c',
  'support/recorded.c',
  'support/rig.c',
  'support/rotary.c',
  'support/rotation.c',
  'support/scoring.c',
  'support/settings.c',
  'support/shim.c',
  'support/shim_host.c',
  'support/shim_opencl.c',
  'support/suite.c',
  'support/tool.c',
  'support/trials.c',
  'support/writing.c',
  '../tools/npy.c',
  '../tools/options.c',
  '../tools/outcome.c',
  '../tools/progress.c',
)
foreach suite : suites + driver_suites
  sources += files('test_@0@.c'.format(suite))
endforeach

test_data = get_option('test_data') == '' ? '' : meson.project_source_root() / get_option('test_data')

# Linked statically, so that it runs on a machine where nothing is built, and so that the shim sees the library's calls.
test_program = executable(
  'farattn-tests',
  sources,
  c_args: ['-DTEST_DATA="@0@"'.format(test_data), has_clblast],
  link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=free', # see shim_host.c
  include_directories: ['../src', '../tools'],
  dependencies: [
    farattn_model_static_dep,
    reference_dep,
    check,
    jansson,
    cc.find_library('dl', required: false),
    libpng,
    math,
    opencl,
    threads,
  ],
)

# The drivers' suites take longest, and would leave the other cores idle if they began last.
host_test = {'suite': 'host', 'timeout': 1200}
driver_test = {'suite': 'drivers', 'timeout': 1200, 'priority': 1}
foreach suite : suites + driver_suites
  foreach part : parts.get(suite, [suite])
    test(part, test_program, args: part, depends: tool, kwargs: suite in suites ? host_test : driver_test)
  endforeach
endforeach

subdir('fuzz')
subdir('nvidia')

if add_languages('cpp', native: false, required: false)
  headers = executable('headers', 'headers.cpp', dependencies: farattn_dep, override_options: 'cpp_std=c++17')
  test('headers', headers)
else
  test('headers', find_program('sh'), args: ['-c', 'echo SKIPPED headers: there is no C++ compiler; exit 77'])
endif
