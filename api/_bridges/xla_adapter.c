/* The one handler that XLA calls for every op. It hands the buffers to a job of the driver. */
#include "xla/ffi/api/c_api.h"

typedef int Execute(const void *job, char **addresses, int threads);

/* XLA sorts attributes by name. */
enum { ENTRY, JOB, THREADS };

static int64_t attribute(const XLA_FFI_CallFrame *frame, int position) {
    return *(const int64_t *)((const XLA_FFI_Scalar *)frame->attrs.attrs[position])->value;
}

__attribute__((visibility("default"))) XLA_FFI_Error *symkern_handler(XLA_FFI_CallFrame *frame) {
    XLA_FFI_Extension_Base *extension = frame->extension_start;
    if (extension && extension->type == XLA_FFI_Extension_Metadata) {
        XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)extension)->metadata;
        metadata->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL,
                                                      XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
        metadata->traits = 0;
        return NULL;
    }

    const int64_t arguments = frame->args.size, count = arguments + frame->rets.size;
    char *addresses[count];
    for (int64_t at = 0; at < count; at++) {
        const XLA_FFI_Buffer *buffer =
            at < arguments ? frame->args.args[at] : frame->rets.rets[at - arguments];
        addresses[at] = buffer->data;
    }
    Execute *execute = (Execute *)attribute(frame, ENTRY);
    if (!execute((const void *)attribute(frame, JOB), addresses, attribute(frame, THREADS)))
        return NULL;
    XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL,
                                       "symkern cannot allocate a kernel's workspace",
                                       XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
    return frame->api->XLA_FFI_Error_Create(&error);
}
