# cython: language_level=3, auto_pickle=False
cdef extern from "cuda.h":
    cdef struct CUstream_st
    ctypedef CUstream_st *CUstream
    int cuStreamCreate(CUstream *stream, unsigned flags)
    int cuStreamDestroy(CUstream stream)


cdef int check(int status) except -1:
    if status != 0:
        raise RuntimeError(f"CUDA error {status}")
    return 0


cdef class Stream:
    cdef CUstream native

    def __cinit__(self):
        check(cuStreamCreate(&self.native, 0))

    def __dealloc__(self):
        if self.native:
            cuStreamDestroy(self.native)
