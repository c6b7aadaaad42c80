/* The functions of the vendor libraries whose outputs PyTorch reads. vendors.py adds the others, which do nothing. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

/* Nothing looks into a handle or a descriptor, so one object is all of them. */
#define CREATE(name) \
    int name(void **out) { \
        static char object; \
        *out = &object; \
        return 0; \
    }

CREATE(cublasCreate_v2)
CREATE(cublasLtMatmulDescCreate)
CREATE(cublasLtMatmulPreferenceCreate)
CREATE(cublasLtMatrixLayoutCreate)
CREATE(cudnnCreate)

size_t cublasLtGetVersion(void) { return 130100; }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,
                                   int wanted, void *algorithms, int *found) {
    *found = 1;
    return 0;
}

enum { CUDNN_MAJOR = 9, CUDNN_MINOR = 19 };

size_t cudnnGetVersion(void) { return CUDNN_MAJOR * 10000 + CUDNN_MINOR * 100; }
size_t cudnnGetCudartVersion(void) { return 13000; }
const char *cudnnGetErrorString(int status) { return "an error of the stand-in for cuDNN"; }

int cudnnGetProperty(int part, int *out) {
    static const int version[] = {CUDNN_MAJOR, CUDNN_MINOR, 0};
    *out = version[part];
    return 0;
}

int cudnnGetStream(void *handle, void **out) {
    *out = NULL;
    return 0;
}

int cudnnBackendCreateDescriptor(int type, void **out) {
    *out = malloc(1);
    return 0;
}

int cudnnBackendDestroyDescriptor(void *descriptor) {
    free(descriptor);
    return 0;
}

/* A search finds one engine. Each of its numbers is 0, but for a workspace of 1 MiB, and each other list is empty. */
int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t capacity, int64_t *count, void *out) {
    enum { TYPE_INT64 = 3, HEURISTIC_RESULTS = 202, ENGINE_OF_CONFIGURATION = 300, WORKSPACE_OF_PLAN = 402 };
    if (count) *count = type == TYPE_INT64 || name == HEURISTIC_RESULTS || name == ENGINE_OF_CONFIGURATION;
    if (type == TYPE_INT64 && capacity > 0 && out) *(int64_t *)out = name == WORKSPACE_OF_PLAN ? 1 << 20 : 0;
    return 0;
}
