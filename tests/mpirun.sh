#!/bin/sh
# Starts an MPI program on this machine alone, whatever its user and its number of cores.
#
# usage: mpirun.sh RANKS PROGRAM

# Open MPI's settings. MPICH needs none.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=127.0.0.0/8

# PoCL then shows two devices, so that the ranks have a choice.
export POCL_DEVICES="${POCL_DEVICES-pthread pthread}"

exec mpirun -n "$@"
