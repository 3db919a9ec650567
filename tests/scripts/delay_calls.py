"""A command runner that sleeps before selected calls of one function.

python delay_calls.py MODULE:FUNCTION CALL=SECONDS[,CALL=SECONDS] COMMAND [FLAG ...]    Calls are numbered from 1.
"""

import importlib
import itertools
import runpy
import sys
import time

_, target, delays, *sys.argv = sys.argv
module_name, function_name = target.split(":")
module, call_numbers = importlib.import_module(module_name), itertools.count(1)
function, seconds_by_call = getattr(module, function_name), dict(delay.split("=") for delay in delays.split(","))


def call_after_delay(*arguments, **options):
    time.sleep(float(seconds_by_call.get(str(next(call_numbers)), 0)))
    return function(*arguments, **options)


setattr(module, function_name, call_after_delay)
runpy.run_module(sys.argv[0], run_name="__main__")
