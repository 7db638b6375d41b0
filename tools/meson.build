tool_kernels = custom_target(
  output: 'tool_kernels.c',
  command: [embed, '@OUTPUT@', 'tool_kernels', meson.current_source_dir(), 'random_inputs.cl'],
  depend_files: 'random_inputs.cl',
)

libpng = dependency('libpng', version: '>= 1.6', static: true)

# Linked statically, so that it can be carried to another machine.
tool = executable(
  'farattn',
  'accuracy.c',
  'attention_options.c',
  'bench.c',
  'catalogue.c',
  'choices.c',
  'demo.c',
  'devices.c',
  'job.c',
  'launch_log.c',
  'list_file.c',
  'main.c',
  'measurement.c',
  'npy.c',
  'options.c',
  'outcome.c',
  'output_file.c',
  'pattern_text.c',
  'picture.c',
  'random_inputs.c',
  'random_lines.c',
  'report.c',
  'run.c',
  'runner.c',
  'sparse_options.c',
  'survey.c',
  'tensor_file.c',
  'timing.c',
  'workload.c',
  tool_kernels,
  dependencies: [farattn_model_static_dep, reference_dep, libpng, math, opencl, threads],
  install: true,
)
