package nvml

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

#define TRY(name, types, ...)                                   \
    if (!(function = dlsym(cuda, *step = #name)))               \
        return -1;                                              \
    if ((result = ((int(*) types)function)(__VA_ARGS__)) != 0)  \
        return result

static int fill_and_read(const char *library, uint32_t word, uint32_t *words, size_t count, const char **step) {
    void *cuda = dlopen(library, RTLD_NOW), *function, *context;
    uint64_t memory;
    int result;
    if (!cuda)
        return *step = dlerror(), -1;
    TRY(cuInit, (unsigned), 0);
    TRY(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    TRY(cuCtxSetCurrent, (void *), context);
    TRY(cuMemAlloc_v2, (uint64_t *, size_t), &memory, count * sizeof word);
    TRY(cuMemsetD32_v2, (uint64_t, uint32_t, size_t), memory, word, count);
    TRY(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), words, memory, count * sizeof word);
    return 0;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"
)

// SelfTest has the first GPU that CUDA shows fill some memory, and reads it back.
// It frees nothing and may never return, so it wants a process of its own.
func SelfTest(libcuda string) error {
	const word = 0xa5c3_5a3c
	words := make([]C.uint32_t, 4<<20)
	library := C.CString(libcuda)
	defer C.free(unsafe.Pointer(library))
	var step *C.char
	if result := C.fill_and_read(library, word, &words[0], C.size_t(len(words)), &step); result != 0 {
		return fmt.Errorf("%s gives error %d", C.GoString(step), result)
	}
	if slices.ContainsFunc(words, func(w C.uint32_t) bool { return w != word }) {
		return errors.New("memory does not hold what was written to it")
	}
	return nil
}
