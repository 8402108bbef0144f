/* The one handler that XLA calls for every op. It finds the call's job, and hands it the buffers. */
#include <fenv.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "xla/ffi/api/c_api.h"

#define EXPORTED __attribute__((visibility("default")))

typedef int Execute(const void *job, char **addresses, int threads);

typedef struct Entry {
    int64_t digest;
    Execute *execute;
    const void *job;
    struct Entry *next;
} Entry;

enum { DESCRIPTION, DIGEST }; /* XLA sorts attributes by name. */
enum { BUCKETS = 1024 };

/* Entries are never changed or removed, so readers need no lock. */
static Entry *_Atomic buckets[BUCKETS];

/* Python sets both. The function adds a description's job, or else says why it cannot. */
EXPORTED int symkern_threads;
EXPORTED void (*symkern_plan)(const char *description, size_t length, char *complaint, size_t room);

static const Entry *find(int64_t digest) {
    const Entry *entry = buckets[(uint64_t)digest % BUCKETS];
    while (entry && entry->digest != digest)
        entry = entry->next;
    return entry;
}

/* Returns 0 if memory ran out. */
EXPORTED int symkern_add(int64_t digest, Execute *execute, const void *job) {
    if (find(digest))
        return 1;
    Entry *entry = malloc(sizeof *entry);
    if (!entry)
        return 0;
    *entry = (Entry){digest, execute, job, NULL};
    while (!atomic_compare_exchange_weak(&buckets[(uint64_t)digest % BUCKETS], &entry->next, entry))
        continue;
    return 1;
}

static XLA_FFI_Error *fail(XLA_FFI_CallFrame *frame, XLA_FFI_Error_Code code, const char *message) {
    XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message, code};
    return frame->api->XLA_FFI_Error_Create(&error);
}

EXPORTED XLA_FFI_Error *symkern_handler(XLA_FFI_CallFrame *frame) {
    /* The type of extension_start has had several names. */
    const XLA_FFI_Metadata_Extension *extension = (const void *)frame->extension_start;
    if (extension && extension->extension_base.type == XLA_FFI_Extension_Metadata) {
        extension->metadata->api_version = (XLA_FFI_Api_Version){
            XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
        extension->metadata->traits = 0;
        return NULL;
    }

    const XLA_FFI_Scalar *attribute = frame->attrs.attrs[DIGEST];
    const int64_t digest = *(const int64_t *)attribute->value;
    const Entry *entry = find(digest);
    if (!entry) {
        const XLA_FFI_ByteSpan *description = frame->attrs.attrs[DESCRIPTION];
        char complaint[1024] = "symkern cannot plan a call of this program";
        fenv_t xlas; /* XLA flushes subnormals to zero, which must not reach a kernel's build. */
        fegetenv(&xlas);
        fesetenv(FE_DFL_ENV);
        symkern_plan(description->ptr, description->len, complaint, sizeof complaint);
        fesetenv(&xlas);
        if (!(entry = find(digest)))
            return fail(frame, XLA_FFI_Error_Code_FAILED_PRECONDITION, complaint);
    }

    const int64_t arguments = frame->args.size, count = arguments + frame->rets.size;
    char *addresses[count];
    for (int64_t at = 0; at < count; at++) {
        const XLA_FFI_Buffer *buffer =
            at < arguments ? frame->args.args[at] : frame->rets.rets[at - arguments];
        addresses[at] = buffer->data;
    }
    if (!entry->execute(entry->job, addresses, symkern_threads))
        return NULL;
    return fail(frame, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED,
                "symkern cannot allocate a kernel's workspace");
}
