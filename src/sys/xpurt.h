/* The part of Kunlunxin's libxpurt that onestream uses. 0 is success. */
int xpu_set_device(int device);
