tool_kernels = custom_target(
  output: 'tool_kernels.c',
  command: [embed, '@OUTPUT@', 'tool_kernels', meson.current_source_dir(), 'normal.cl'],
  depend_files: 'normal.cl',
)

# Linked statically, so that it can be carried to another machine.
tool = executable(
  'farattn',
  'accuracy.c',
  'attention_options.c',
  'bench.c',
  'catalogue.c',
  'demo.c',
  'devices.c',
  'job.c',
  'main.c',
  'measurement.c',
  'normal.c',
  'npy.c',
  'options.c',
  'outcome.c',
  'output_file.c',
  'run.c',
  'runner.c',
  'tensor_file.c',
  'timing.c',
  'workload.c',
  tool_kernels,
  dependencies: [farattn_static_dep, reference_dep, dependency('jansson', version: '>= 2.8'), math, opencl],
  install: true,
)
