#include "lazyfuse/runtime.h"
