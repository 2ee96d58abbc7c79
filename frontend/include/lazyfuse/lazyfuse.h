/// All of lazyfuse.
#pragma once

#include "lazyfuse/activations.h"
#include "lazyfuse/creation.h"
#include "lazyfuse/elementwise.h"
#include "lazyfuse/explain.h"
#include "lazyfuse/gradients.h"
#include "lazyfuse/indexing.h"
#include "lazyfuse/losses.h"
#include "lazyfuse/optimizers.h"
#include "lazyfuse/order.h"
#include "lazyfuse/products.h"
#include "lazyfuse/random.h"
#include "lazyfuse/reductions.h"
#include "lazyfuse/runtime.h"
#include "lazyfuse/tensor.h"
#include "lazyfuse/trees.h"
#include "lazyfuse/views.h"
