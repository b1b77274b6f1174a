/* peer.c on librdmacm's own rsocket calls. */
#define RSOCKETS
#include "peer.c"
