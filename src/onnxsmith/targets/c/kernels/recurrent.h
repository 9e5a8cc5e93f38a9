/* The steps of an LSTM or a GRU whose inputs are already multiplied by their weights. */
#ifndef SMITH_RECURRENT_H
#define SMITH_RECURRENT_H

#include "runtime.h"

typedef struct {
    const float *projected; /* [steps, batch, gates*width] */
    const float *panels;    /* Packed [width, gates*width]. */
    const float *hidden;    /* [batch, width], at the start. */
    const float *extra;     /* An LSTM's cell at the start; a GRU's recurrent bias. */
    float *every, *last_hidden, *last_cell;
    float *gates; /* Scratch for one step. */
    int64_t steps, batch, width;
} smith_recurrent_call;

void smith_lstm(smith_context *context, const smith_recurrent_call *call);
void smith_gru(smith_context *context, const smith_recurrent_call *call);

#endif
