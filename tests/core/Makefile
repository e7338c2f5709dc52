# Builds and runs the C core's own tests. They need no Python, so they also run under an emulator.
OUT ?= ../../build/core
EXTRA ?= -O2
RUN ?=
CSRC := ../../csrc
FLAGS := -std=c11 -g -ffp-contract=off -fno-math-errno -Wall -Wextra -Werror -I$(CSRC) $(EXTRA)
SOURCES := $(wildcard $(CSRC)/*.[ch] $(CSRC)/*/*.h)

float32 := -DRT_DOUBLE=0
float64 := -DRT_DOUBLE=1
ode := -DRT_DOUBLE=1 -DRT_ROW_BYTES=128

.PHONY: run
run: $(OUT)/test
	$(RUN) $<

$(OUT)/test: test.c $(OUT)/float32.o $(OUT)/float64.o $(OUT)/ode.o
	$(CC) $(FLAGS) $^ $(CSRC)/check.c $(CSRC)/merge.c $(CSRC)/modular.c $(CSRC)/quantiles.c \
		-pthread -lm -o $@

$(OUT)/%.o: $(SOURCES)
	mkdir -p $(OUT)
	$(CC) $(FLAGS) $($*) -DRT_TARGET=$* -c $(CSRC)/target.c -o $@
