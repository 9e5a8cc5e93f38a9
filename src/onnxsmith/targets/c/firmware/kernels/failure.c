#include "runtime.h"

static char *write_digits(char *out, uint64_t number) {
    char *end = out;
    for (uint64_t rest = number; end == out || rest; rest /= 10) end++;
    for (char *place = end; place != out; number /= 10) *--place = (char)('0' + number % 10);
    return end;
}

int smith_fail(smith_context *context, int status, const char *message, const int64_t *numbers) {
    if (context->status) return status;
    context->status = status;
    context->message = context->text;
    char *out = context->text;
    while (*message && out < context->text + sizeof context->text - sizeof "-9223372036854775808") {
        if (*message == '#') {
            const int64_t number = *numbers++;
            if (number < 0) *out++ = '-';
            out = write_digits(out, number < 0 ? 0 - (uint64_t)number : (uint64_t)number);
        } else {
            message += message[0] == '\\' && message[1] == '#';
            *out++ = *message;
        }
        message++;
    }
    *out = '\0';
    return status;
}
