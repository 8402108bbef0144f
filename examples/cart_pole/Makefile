SYMKERN ?= symkern
CFLAGS ?= -O2
SOURCES := controller.c exported/step.c exported/regulator.c

.PHONY: run clean

run: controller
	./controller

controller: $(SOURCES)
	$(CC) -std=c99 -pedantic -Wall -Wextra $(CFLAGS) -Iexported $(SOURCES) -lm -o $@

exported/%.c: model.py
	$(SYMKERN) export model.py $* -o exported

clean:
	rm -rf controller exported
