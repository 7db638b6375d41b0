reference_dep = declare_dependency(
  link_with: static_library('reference', 'reference.c', dependencies: [farattn_dep, math]),
  include_directories: '.',
  dependencies: math,
)
