embed = executable('embed', 'embed.c', native: true)

kernel_files = [
  'abi.h',
  'base.cl',
  'epilogue.cl',
  'job.cl',
  'loops.cl',
  'mask.cl',
  'merge.cl',
  'path/cpu/layout.cl',
  'path/cpu/tile.cl',
  'path/generic/layout.cl',
  'path/generic/tile.cl',
  'path/hopper/consumer.cl',
  'path/hopper/kernels.cl',
  'path/hopper/layout.cl',
  'path/hopper/loads.cl',
  'path/hopper/producer.cl',
  'path/hopper/ptx.cl',
  'path/hopper/ring.cl',
  'path/hopper/stores.cl',
  'path/hopper/tile.cl',
  'path/hopper/wgmma.cl',
  'pattern/band.cl',
  'softmax.cl',
  'storage/strided.cl',
  'tensor.cl',
  'weights.cl',
]

kernel_table = custom_target(
  output: 'kernel_files.c',
  command: [embed, '@OUTPUT@', 'far_kernel_files', meson.current_source_dir(), kernel_files],
  depend_files: kernel_files,
)
