reference_dep = declare_dependency(
  link_with: static_library(
    'reference',
    files('choice.c', 'layer.c', 'reference.c', 'rope.c', 'scores.c', 'sparse.c'),
    dependencies: [farattn_dep.partial_dependency(includes: true, compile_args: true), math],
  ),
  include_directories: '.',
  dependencies: math,
)
