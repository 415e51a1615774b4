/* Makes and deletes thread states without the GIL, as the C API allows. */
void *PyInterpreterState_Main(void);
void *PyThreadState_New(void *interpreter);
void PyThreadState_Delete(void *state);

void churn(int rounds) {
    void *states[4];
    while (rounds--) {
        for (int i = 0; i < 4; i++)
            states[i] = PyThreadState_New(PyInterpreterState_Main());
        for (int i = 0; i < 4; i++)
            PyThreadState_Delete(states[i]);
    }
}
