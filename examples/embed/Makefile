# First: onnxsmith export model.onnx --to c --name minilm -o minilm
CFLAGS ?= -O2 -Wall -Wextra

embed: embed.c wordpiece.h minilm/libminilm.a
	$(CC) $(CFLAGS) -Iminilm -o $@ embed.c minilm/libminilm.a -lm -pthread

minilm/libminilm.a: minilm/model.h
	$(MAKE) -C minilm libminilm.a
