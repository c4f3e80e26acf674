/* A double of libxpurt, which keeps a current device of its own. */
static _Thread_local int current;

int xpu_set_device(int device) { return current = device, 0; }
int xpu_current_device(int *device) { return *device = current, 0; }
