// The files beside this one are committed output of format 1. Never write them again: every release must accept them.
#include "stored.h"

extern "C" __global__ void swap(Pair* pair) { *pair = {pair->second * FACTOR, pair->first}; }
