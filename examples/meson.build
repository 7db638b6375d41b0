# Each example checks its own result, and so is also a test.
foreach name : ['first_call', 'own_queue', 'stages', 'paged_decode']
  example = executable(name, name + '.c', dependencies: [farattn_dep, math])
  test('example_' + name, example, suite: ['examples', 'host'], timeout: 300)
endforeach

if with_model
  example = executable('sparse_prefill', 'sparse_prefill.c', dependencies: [farattn_model_dep, math])
  test('example_sparse_prefill', example, args: files('patterns.json'), suite: ['examples', 'host'], timeout: 300)
endif

mpi = dependency('mpi-c', 'ompi-c', 'mpich', method: 'pkg-config', required: false, include_type: 'system')
mpirun = find_program('mpirun', required: false)
if mpi.found() and mpirun.found()
  ring = executable('ring', 'ring.c', dependencies: [farattn_dep, math, mpi])
  foreach ranks : ['2', '3']
    test(
      'example_ring_' + ranks,
      find_program('../tests/mpirun.sh'),
      args: [ranks, ring],
      suite: 'examples',
      timeout: 300,
    )
  endforeach
else
  test('example_ring', find_program('sh'), args: ['-c', 'echo SKIPPED ring: there is no MPI; exit 77'], suite: 'examples')
endif
