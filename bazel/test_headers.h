// Precompiled, and included first in each unit test.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "standard_headers.h"
