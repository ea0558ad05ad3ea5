# numba caches kernels for one exact processor. Naming a family lets the image's serve on any node.
if grep -qsw avx2 /proc/cpuinfo; then
    export NUMBA_CPU_NAME=x86-64-v3
else
    export NUMBA_CPU_NAME=generic
fi
export NUMBA_CPU_FEATURES=
